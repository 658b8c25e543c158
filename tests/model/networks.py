"""Exports test models into the current folder: `python networks.py NAME...`."""

import sys

import numpy as np

import opcfg

mx = opcfg.load_mxnet()
array = mx.nd.array if mx.__version__ < "2" else mx.np.array


def export(name, net, shape):
    net.initialize(mx.init.Uniform(0.3) if name == "lstm" else mx.init.Xavier())
    net.hybridize()
    net(array(np.ones(shape, "float32")))
    net.export(name)


mx.random.seed(0)
for name in sys.argv[1:]:
    if name == "lstm":
        net = mx.gluon.nn.HybridSequential()
        net.add(mx.gluon.rnn.LSTM(8, 2, layout="NTC", input_size=6), mx.gluon.nn.Dense(3))
        export(name, net, (2, 5, 6))
    else:
        side = 64 if name.startswith(("resnet", "mobilenet")) else 224
        export(name, mx.gluon.model_zoo.vision.get_model(name, classes=10), (1, 3, side, side))
