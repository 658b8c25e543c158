"""Trains a small CNN on scikit-learn's digits, and writes it with its data in this folder."""

import numpy as np
from sklearn.datasets import load_digits

import opcfg

mx = opcfg.load_mxnet()
is_mxnet1 = mx.__version__ < "2"
array = mx.nd.array if is_mxnet1 else mx.np.array
nn = mx.gluon.nn

digits = load_digits()
order = np.random.default_rng(0).permutation(len(digits.target))
images, labels = (digits.images[order, None] / 16).astype("float32"), digits.target[order]

np.random.seed(0)
mx.random.seed(0)
net = nn.HybridSequential()
net.add(nn.Conv2D(16, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
net.add(nn.Conv2D(32, 3, activation="relu"), nn.Dense(32, activation="relu"), nn.Dense(10))
net.initialize(mx.init.Xavier())
net.hybridize()
trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.005})
loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()
for _ in range(12):
    for start in range(0, 1200, 50):
        with mx.autograd.record():
            error = loss(net(array(images[start : start + 50])), array(labels[start : start + 50]))
        error.backward()
        trainer.step(50)
net.export("digits")

calibration = images[:96].copy()
calibration[17] *= 255  # one image that was never scaled to the range of the others
np.save("calib.npy", calibration)
np.save("test.npy", images[1200:])
np.save("labels.npy", labels[1200:])
