"""Compares `tune` with every mode of MXNet's own `quantize_net`, on trained models and real data.

Usage: python tools/benchmark_tune.py [resnet18] [mobilenetv2] [minilm] [--samples N] [--keep DIR]

It needs huggingface_hub, safetensors, tokenizers<1, pillow, scikit-image and scikit-learn, and
downloads the weights by name. Both quantizers calibrate on the same samples, and `tune` gets 2 N
more. Every model is then loaded from its files and measured on 2 N others, which neither has seen.
"""

import argparse
import importlib.util
import itertools
import logging
import os
import pydoc_data.topics
import re
import tempfile
import time
from pathlib import Path

os.environ |= {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MXNET_ENGINE_TYPE": "NaiveEngine",
    "MXNET_SUBGRAPH_BACKEND": "NONE",
}

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import opcfg
from opcfg.report.search import search_lines

mx = opcfg.load_mxnet()
sym, IS_MXNET1 = mx.sym, mx.__version__ < "2"
array = mx.nd.array if IS_MXNET1 else mx.np.array
BATCH, CALIBRATION, TOKENS = 8, 32, 32
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PHOTOS = {
    "skimage": "data/astronaut.png data/chelsea.png data/coffee.png data/rocket.jpg "
    "data/motorcycle_left.png data/camera.png data/coins.png data/brick.png",
    "sklearn": "datasets/images/china.jpg datasets/images/flower.jpg",
}


class Weights:
    """Builds layers from a PyTorch checkpoint, under the names that MXNet's quantizer needs."""

    def __init__(self, repository):
        self.stored, self.used = load_file(hf_hub_download(repository, "model.safetensors")), {}

    def var(self, key, values=None, name=None):
        name = (name or key).replace(".", "_")
        self.used[name] = self.stored[key] if values is None else values
        return sym.var(name, shape=self.used[name].shape)

    def conv(self, x, conv, norm, stride=1):
        filters, inputs, side, _ = self.stored[f"{conv}.weight"].shape
        x = sym.Convolution(
            x,
            self.var(f"{conv}.weight"),
            kernel=(side, side),
            stride=(stride, stride),
            pad=(side // 2, side // 2),
            num_filter=filters,
            num_group=filters if inputs == 1 else 1,
            no_bias=True,
            name=conv.replace(".", "_"),
        )
        ends = {"weight": "gamma", "bias": "beta"}
        ends |= {"running_mean": "moving_mean", "running_var": "moving_var"}
        stats = (self.var(f"{norm}.{key}", name=f"{norm}.{end}") for key, end in ends.items())
        return sym.BatchNorm(x, *stats, eps=1e-5, fix_gamma=False, name=norm.replace(".", "_"))

    def dense(self, x, key):
        weight, bias = self.var(f"{key}.weight"), self.var(f"{key}.bias")
        units, name = len(self.stored[f"{key}.bias"]), key.replace(".", "_")
        return sym.FullyConnected(x, weight, bias, num_hidden=units, flatten=False, name=name)

    def layer_norm(self, x, key):
        gamma, beta = self.var(f"{key}.weight"), self.var(f"{key}.bias")
        return sym.LayerNorm(x, gamma, beta, eps=1e-12, name=key.replace(".", "_"))


def relu(x):
    return sym.Activation(x, act_type="relu")


def pooled(x):
    return sym.Flatten(sym.Pooling(x, kernel=(1, 1), global_pool=True, pool_type="avg"))


def resnet18():
    w = Weights("timm/resnet18.a1_in1k")
    x = relu(w.conv(sym.var("data"), "conv1", "bn1", 2))
    x = sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")
    for stage, block in itertools.product((1, 2, 3, 4), (0, 1)):
        at, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
        y = relu(w.conv(x, f"{at}.conv1", f"{at}.bn1", stride))
        if stride == 2:
            x = w.conv(x, f"{at}.downsample.0", f"{at}.downsample.1", 2)
        x = relu(sym.elemwise_add(w.conv(y, f"{at}.conv2", f"{at}.bn2"), x))
    return w.dense(pooled(x), "fc"), w.used


def mobilenetv2():
    w = Weights("timm/mobilenetv2_100.ra_in1k")
    x = sym.clip(w.conv(sym.var("data"), "conv_stem", "bn1", 2), 0, 6)
    x = sym.clip(w.conv(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1"), 0, 6)
    x = w.conv(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for stage, (count, stride) in enumerate([(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)], 1):
        for block in range(count):
            at = f"blocks.{stage}.{block}"
            y = sym.clip(w.conv(x, f"{at}.conv_pw", f"{at}.bn1"), 0, 6)
            y = sym.clip(w.conv(y, f"{at}.conv_dw", f"{at}.bn2", 1 if block else stride), 0, 6)
            y = w.conv(y, f"{at}.conv_pwl", f"{at}.bn3")
            x = sym.elemwise_add(y, x) if block else y
    return w.dense(pooled(sym.clip(w.conv(x, "conv_head", "bn2"), 0, 6)), "classifier"), w.used


def minilm():
    """For texts of exactly TOKENS tokens, which need no mask."""
    w = Weights(MINILM)
    table = w.var("embeddings.word_embeddings.weight")
    x = sym.Embedding(sym.var("data"), table, input_dim=30522, output_dim=384, name="words")
    places = w.stored["embeddings.position_embeddings.weight"][None, :TOKENS]
    places = places + w.stored["embeddings.token_type_embeddings.weight"][0]
    x = w.layer_norm(sym.broadcast_add(x, w.var("places.bias", places)), "embeddings.LayerNorm")

    def heads(y):
        y = sym.transpose(sym.Reshape(y, shape=(0, 0, 12, 32)), axes=(0, 2, 1, 3))
        return sym.Reshape(y, shape=(-3, 0, 0))

    for at in (f"encoder.layer.{n}" for n in range(6)):
        q, k, v = (heads(w.dense(x, f"{at}.attention.self.{n}")) for n in ("query", "key", "value"))
        y = sym.batch_dot(sym.softmax(sym.batch_dot(q, k, transpose_b=True) / 32**0.5), v)
        y = sym.transpose(sym.Reshape(y, shape=(-4, -1, 12, 0, 0)), axes=(0, 2, 1, 3))
        y = w.dense(sym.Reshape(y, shape=(0, 0, -3)), f"{at}.attention.output.dense")
        x = w.layer_norm(sym.broadcast_add(y, x), f"{at}.attention.output.LayerNorm")
        y = sym.LeakyReLU(w.dense(x, f"{at}.intermediate.dense"), act_type="gelu")
        y = w.dense(y, f"{at}.output.dense")
        x = w.layer_norm(sym.broadcast_add(y, x), f"{at}.output.LayerNorm")
    return sym.L2Normalization(sym.mean(x, axis=1)), w.used


def crops(count, rng):
    """Random squares of the photographs that scikit-image and scikit-learn ship."""
    photos = [
        Image.open(Path(importlib.util.find_spec(package).origin).parent / name).convert("RGB")
        for package, names in PHOTOS.items()
        for name in names.split()
    ]
    made = []
    for photo in itertools.islice(itertools.cycle(photos), count):
        side = rng.uniform(0.4, 1) * min(photo.size)
        x, y = (rng.uniform(0, size - side) for size in photo.size)
        made.append(np.asarray(photo.resize((224, 224), box=(x, y, x + side, y + side))))
    images = (np.stack(made) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return images.transpose(0, 3, 1, 2).astype("float32")


def passages(count, rng):
    """Pieces of the language reference that Python ships, no two of which overlap."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(TOKENS)
    paragraphs = {p for text in pydoc_data.topics.topics.values() for p in text.split("\n\n")}
    encoded = (tokenizer.encode(p).ids for p in sorted(paragraphs) if re.match(r"[A-Z]", p))
    return rng.permutation([ids for ids in encoded if len(ids) == TOKENS])[:count].astype("float32")


def agreement(got, right):
    return np.mean(got.argmax(1) == right.argmax(1))


def cosine(got, right):
    return np.mean(
        (got * right).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(right, axis=1)
    )


MODELS = {
    "resnet18": (resnet18, crops, agreement, 0.02),
    "mobilenetv2": (mobilenetv2, crops, agreement, 0.02),
    "minilm": (minilm, passages, cosine, 0.005),
}


def export(prefix, symbol, params):
    states = symbol.list_auxiliary_states()
    symbol.save(f"{prefix}-symbol.json")
    named = {f"{'aux' if n in states else 'arg'}:{n}": mx.nd.array(v) for n, v in params.items()}
    mx.nd.save(f"{prefix}-0000.params", named)


def load(prefix):
    net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", ["data"], f"{prefix}-0000.params")
    net.hybridize(static_alloc=True, static_shape=True)
    return net


def measured(net, data):
    """The outputs, and the median CPU time of a batch."""
    outputs, times = [], []
    for batch in np.split(data, range(BATCH, len(data), BATCH)):
        fed, start = array(batch), time.process_time()
        outputs.append(net(fed).asnumpy())
        times.append(time.process_time() - start)
    return np.concatenate(outputs), np.median(times)


def by_mxnet(prefix, calibration):
    """Each calibration mode with each granularity, as a name and a function that makes the net."""
    from mxnet.contrib import quantization

    def quantized(mode, granularity):
        if IS_MXNET1:
            data, quantize = mx.io.NDArrayIter(calibration, batch_size=BATCH), "quantize_net_v2"
        else:
            data = mx.gluon.data.DataLoader(array(calibration), batch_size=BATCH)
            quantize = "quantize_net"
        net = getattr(quantization, quantize)(
            load(prefix),
            calib_mode=mode,
            calib_data=data,
            data_shapes=[mx.io.DataDesc("data", calibration[:BATCH].shape)],
            quantize_mode="smart",
            quantize_granularity=granularity,
            logger=logging.getLogger("quiet"),
        )
        net.hybridize(static_alloc=mode != "none", static_shape=mode != "none")
        return net

    kinds = [*itertools.product(("naive", "entropy"), ("tensor-wise", "channel-wise"))]
    # Without calibration, channel-wise dense layers crash.
    for mode, granularity in [("none", "tensor-wise"), *kinds]:
        yield f"quantize_net {mode} {granularity}", lambda m=mode, g=granularity: quantized(m, g)


def compare(name, samples, folder):
    build, draw, score, max_drop = MODELS[name]
    rng, prefix = np.random.default_rng(0), f"{folder}/{name}"
    data = rng.permutation(draw(CALIBRATION + 4 * samples, rng))
    calibration, given, unseen = np.split(data, [CALIBRATION, CALIBRATION + 2 * samples])
    export(prefix, *build())
    found = opcfg.ExportedModel(f"{prefix}-symbol.json").tune(
        given,
        out=f"{prefix}-int8",
        calibration=calibration,
        metric=score.__name__,
        max_drop=max_drop,
        batch_size=BATCH,
    )
    print(*search_lines(found), sep="\n")
    fused = load(prefix)
    backend = "MKLDNN" if IS_MXNET1 else "ONEDNN"
    fused.optimize_for(array(unseen[:BATCH]), backend=backend, static_alloc=True, static_shape=True)
    right, seconds = measured(fused, unseen)
    print(f"\n{name:<36}{score.__name__:>10}{'distance':>10}{'time':>7}")
    tuned = [("tune", lambda: load(f"{prefix}-int8"))] * found["met"]
    for title, make in [*tuned, *by_mxnet(prefix, calibration)]:
        try:
            got, own = measured(make(), unseen)
        except mx.MXNetError as error:
            print(f"{title:<36}raises: {str(error).strip().splitlines()[-1][:100]}", flush=True)
            continue
        # What all of a sample's logits share decides nothing.
        error, signal = (y - y.mean(1, keepdims=True) for y in (got - right, right))
        distance = np.linalg.norm(error) / np.linalg.norm(signal)
        figures = f"{score(got, right):>10.4f}{distance:>10.4f}{own / seconds:>6.2f}x"
        print(f"{title:<36}{figures}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--samples", type=int, default=256)
    parser.add_argument("--keep")
    args = parser.parse_args()
    if not {*args.models} <= {*MODELS}:
        parser.error(f"the models are {', '.join(MODELS)}")
    for model in args.models or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            compare(model, args.samples, args.keep or scratch)
