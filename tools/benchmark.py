"""Measures opcfg against MXNet's own ways, side by side in one run and on one thread.

Usage: python tools/benchmark.py [PART...]
The parts are checks, release, default, model_check, tests, commands, scaling, explore, calibration
and model.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from contextlib import contextmanager
from functools import partial
from pathlib import Path

os.environ |= {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MXNET_ENGINE_TYPE": "NaiveEngine",
}

import numpy as np

import opcfg
from opcfg.backend import symbols
from opcfg.backend.build import installed
from opcfg.backend.instantiate import instantiate
from opcfg.backend.loader import shape_semantics
from opcfg.backend.subgraphs import backend_name
from opcfg.graph.symbol_json import to_json
from opcfg.model.calibration import calibrate_all
from opcfg.model.recipe import Recipe, cook
from opcfg.runner.attempt import Attempt
from opcfg.runner.jobs import Job
from opcfg.spec.int8 import OWN_CALIBRATORS, Int8

mx = opcfg.load_mxnet()
array = mx.nd.array if installed().release == 1 else mx.np.array
RNG = np.random.default_rng(0)
OPERATORS = (
    "Convolution FullyConnected Pooling BatchNorm softmax Activation broadcast_add sum transpose"
)
ROOT, RELEASE = Path(__file__).parent.parent, "bd7ad43"
OPCFG = [sys.executable, "-m", "opcfg"]
LOAD_MXNET = "import opcfg.backend.loader as loader; loader.load_mxnet()"


def seconds(work, repeat=3):
    return min(timeit.repeat(work, number=1, repeat=repeat))


def declared(*select):
    cases = opcfg.builtin().cases(*select)
    return [c for c in cases if c.relatives and not (c.native or c.illegal) and "/bias" not in c.id]


def is_plain(tensor):
    """As `by_hand` makes its inputs."""
    return tensor.dtype in (None, "float32") and not tensor.storage


def by_hand(graph, imperative=False):
    """Builds and calls what the case describes, and checks nothing."""
    call = symbols.lower(graph.nodes[0])
    inputs = [mx.nd.array(RNG.normal(size=graph.data[name].shape)) for name in call.inputs]
    if imperative:
        outputs = getattr(mx.nd, call.signature.name)(*inputs, **call.attrs)
    else:
        variables = list(map(mx.sym.var, call.inputs))
        net = getattr(mx.sym, call.signature.name)(*variables, **call.attrs)
        outputs = mx.gluon.SymbolBlock(net, variables)(*inputs)
    return [y.asnumpy() for y in (outputs if isinstance(outputs, list) else [outputs])]


def fusion_by_hand(activation):
    net = mx.gluon.nn.HybridSequential()
    net.add(
        mx.gluon.nn.Conv2D(16, 3, padding=1),
        mx.gluon.nn.BatchNorm(),
        mx.gluon.nn.Activation(activation),
    )
    net.initialize()
    net.hybridize()
    data = array(RNG.normal(size=(2, 16, 5, 4)).astype("f"))
    net(data).asnumpy()
    with tempfile.TemporaryDirectory() as folder:
        net.export(f"{folder}/net")
    net.optimize_for(data, backend=backend_name("ONEDNN"))
    net(data).asnumpy()


def checks():
    cases = declared(*OPERATORS.split())
    cases = [case for case in cases if all(map(is_plain, case.tensors()))]
    cases = [case for case in cases if Attempt(Job(case, "forward"))().result.status == "passed"]
    graphs = [instantiate(case, 0) for case in cases]
    with shape_semantics(numpy=True):
        ours = seconds(lambda: [Attempt(Job(case, "forward"))() for case in cases])
        block = seconds(lambda: list(map(by_hand, graphs)))
        floor = seconds(lambda: [by_hand(graph, imperative=True) for graph in graphs])
    yield f"forward check over a block by hand ({len(cases)} cases)", ours / block
    yield "imperative call over a block by hand", floor / block
    cases = declared("conv+bn+act/bn.fix_gamma=False/*") * 10
    ours = seconds(lambda: [Attempt(Job(case, "fusion"))() for case in cases])
    theirs = seconds(lambda: [fusion_by_hand(case.args["act.act_type"]) for case in cases])
    yield "fusion check over MXNet's way", ours / theirs


def python(*args):
    subprocess.run([sys.executable, *map(str, args)], check=True, capture_output=True)


def commands():
    importing = seconds(partial(python, "-c", LOAD_MXNET), 5)
    for args in (["list", "Convolution"], ["--help"]):
        own = seconds(partial(python, "-m", "opcfg", *args), 5)
        yield f"opcfg {' '.join(args)} over importing MXNet", own / importing


def with_peak(*args):
    """Seconds for a command, and the most memory that any process under it was seen to hold."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, *map(str, args)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max([peak, *map(resident_peak, descendants(process.pid))])
            time.sleep(0.05)
    return time.perf_counter() - start, peak


def descendants(pid):
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in read(listing).split():
            yield child
            yield from descendants(child)


def resident_peak(pid):
    lines = read(Path(f"/proc/{pid}/status")).splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), 0)


def read(path):
    try:
        return path.read_text()
    except OSError:  # The process has just ended.
        return ""


def scaling():
    run = ["-m", "opcfg", "run", "broadcast_*", "_npi_a*", "Conv*"]
    (one, peak), (two, _) = (with_peak(*run, "--workers", n) for n in (1, 2))
    yield "throughput of two workers over one", one / two
    tenth, small_peak = with_peak(*run, "--workers", 1, "--shard", "1/10")
    yield "time for ten times the cases", one / tenth
    yield f"worker memory for ten times the cases ({peak:.0f} MB)", peak / small_peak


@contextmanager
def released():
    """A folder with the project as it was released."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        python("-m", "compileall", f"{folder}/opcfg", ROOT / "opcfg")
        yield folder


def against_release(title, *args):
    def run(place):
        ran = subprocess.run([*OPCFG, *args], cwd=place, capture_output=True, text=True)
        assert ran.returncode in (0, 1), ran.stderr

    with released() as folder:
        now, then = (seconds(partial(run, place), 1) for place in (ROOT, folder))
    return f"{title} over {RELEASE}'s ({now:.0f} s, {then:.0f} s)", now / then


def default():
    yield against_release("the default run", "run")


def model_check():
    with tempfile.TemporaryDirectory() as folder:
        resnet().export(f"{folder}/net")
        np.save(f"{folder}/x.npy", RNG.normal(size=(1, 3, 224, 224)).astype("f"))
        files = [f"{folder}/net-symbol.json", "--data", f"{folder}/x.npy"]
        yield against_release("model check on ResNet-18", "model", "check", *files)


def tests():
    """Each side runs in a virtual environment of its own, which is made before the clock starts."""
    settings = ("OMP_", "OPENBLAS_", "MXNET_")
    usual = {name: value for name, value in os.environ.items() if not name.startswith(settings)}

    def run(place):
        call = partial(subprocess.run, cwd=place, env=usual, stdout=sys.stderr, check=True)
        call(["tools/test", "--version"])
        return seconds(partial(call, ["tools/test", "--quiet"]), 1)

    with released() as folder:
        now, then = map(run, (ROOT, folder))
    yield f"tools/test over {RELEASE}'s ({now:.0f} s, {then:.0f} s)", now / then


def release():
    """On the float cases that both have."""
    with released() as folder:
        listed = subprocess.check_output(
            [*OPCFG, "list", *OPERATORS.split()], cwd=folder, text=True
        )
    ids = [line for line in listed.splitlines() if "int8=" not in line]
    for check in ("forward", "gradient"):
        yield against_release(f"{check} checks of {len(ids)} cases", "run", *ids, "--check", check)
    _, peak = with_peak("-m", "opcfg", "run", "LayerNorm/large/*", "--workers", 1)
    yield "worker memory on the catalog's largest cases over 1 GB", peak / 1024


def explore():
    """The first run holds the start-up, so the difference is the cost of the further graphs."""
    (start, small), (whole, large) = (
        with_peak("-m", "opcfg", "explore", "--graphs", count, "--workers", 1)
        for count in (120, 720)
    )
    yield "random graphs a second on one core over 20", 600 / (whole - start) / 20
    yield f"memory for six times the graphs ({large:.0f} MB)", large / small


def calibration():
    def mxnet_threshold(histogram):
        arrays = mx.nd.array(histogram.counts), mx.nd.array(histogram.edges)
        return mx.nd.contrib.calibrate_entropy(*arrays, num_quantized_bins=255)[0].asscalar()

    def observer_peak(batches):
        observer = opcfg.Observer()
        tracemalloc.start()
        for _ in range(batches):
            observer.update(RNG.normal(size=(8, 16, 14, 14)))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    normal = RNG.normal(size=10**6)
    samples = {
        "normal": normal,
        "heavy-tailed": RNG.standard_t(3, 10**6),
        "rectified": normal.clip(0),
    }
    for name, values in samples.items():
        seen = opcfg.observe_weights(values, None)
        ours = partial(opcfg.calibrate, seen, "entropy", dtype="int8")
        theirs = partial(mxnet_threshold, seen.histogram)
        thresholds = f"threshold {max(map(abs, ours())):.3f}, MXNet's {theirs():.3f}"
        yield (
            f"speed of entropy search over MXNet's, {name} ({thresholds})",
            seconds(theirs) / seconds(ours),
        )
    yield "observer memory at 1,000 batches over 100", observer_peak(1000) / observer_peak(100)


def resnet():
    net = mx.gluon.model_zoo.vision.resnet18_v1()
    net.initialize(mx.init.Xavier())
    net.hybridize()
    net(array(np.ones((1, 3, 224, 224), "f")))
    return net


def quantize_net(net, images, mode, setting):
    from mxnet.contrib import quantization

    how = {
        "quantized_dtype": setting.dtype,
        "quantize_granularity": setting.granularity,
        "calib_mode": mode,
    }
    if installed().release == 1:
        quantization.quantize_net_v2(net, calib_data=mx.io.NDArrayIter(images, batch_size=8), **how)
    else:
        loader = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(array(images)), batch_size=8)
        quantization.quantize_net(net, calib_data=loader, **how)


def prepare(study, settings):
    for setting, table in zip(settings, calibrate_all(study, settings), strict=True):
        cook(to_json(study.network), study.load("params"), Recipe(setting, table))


def model():
    images = RNG.normal(size=(160, 3, 224, 224)).astype("f")
    kinds = [("auto", "tensor-wise"), ("auto", "channel-wise"), ("int8", "tensor-wise")]
    settings = [Int8(name, *kind, "smart") for name in OWN_CALIBRATORS for kind in kinds]
    with tempfile.TemporaryDirectory() as folder:
        net = resnet()
        net.export(f"{folder}/net")

        def ours():
            with opcfg.ExportedModel(f"{folder}/net-symbol.json")._with_params() as session:
                session.take("calibration", images[:16], None, 8)
                session.ask(prepare, settings)

        def theirs():
            # MXNet has no percentile or MSE calibration, so its quickest mode stands in for them.
            for setting in settings:
                quantize_net(
                    net,
                    images[:16],
                    "entropy" if setting.calibrator == "entropy" else "naive",
                    setting,
                )

        yield (
            "speed of preparing 12 ResNet-18 models over quantize_net",
            seconds(theirs, 1) / seconds(ours, 1),
        )
        peaks = []
        for count in (16, 160):
            np.save(f"{folder}/calib.npy", images[:count])
            np.save(f"{folder}/data.npy", images[:8])
            files = [
                f"{folder}/net-symbol.json",
                "--calib",
                f"{folder}/calib.npy",
                "--data",
                f"{folder}/data.npy",
            ]
            one = ["--calibrator", "minmax", "--granularity", "tensor-wise", "--batch-size", 8]
            peaks.append(with_peak("-m", "opcfg", "model", "sweep", *files, *one)[1])
        yield (
            f"sweep memory for ten times the calibration data ({peaks[1]:.0f} MB)",
            peaks[1] / peaks[0],
        )


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (
            checks,
            release,
            default,
            model_check,
            tests,
            commands,
            scaling,
            explore,
            calibration,
            model,
        )
    }
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        for title, ratio in parts[name]():
            print(f"{ratio:8.2f}  {title}", flush=True)
