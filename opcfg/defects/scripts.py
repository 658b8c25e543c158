"""The commonest kinds of reproduction. `call` is the text of the operator's arguments."""

IMAGES = "x = np.sin(ramp(2, 32, 3, 5) * 500)\n"
"""The start of a script that needs whole blocks of channels."""

SQUARE = "[[2, 0], [1, 3]]"

# The setups and shapes that `fuses_rightly` takes.
WITH_CONV = """
    data = mx.sym.var("data")
    conv = mx.sym.Convolution(data, kernel=(1, 1), num_filter=4, name="conv")
"""
WITH_DENSE = """
    fc = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
"""
IMAGE_OF_4, ROWS_OF_4 = "data=(2, 4, 3, 3)", "data=(2, 4)"

# The symbols and arguments that `quantizes_rightly` takes.
DATA = 'mx.sym.var("data")'
DENSE = f'mx.sym.FullyConnected({DATA}, num_hidden=8, name="fc")'
CONV = f'mx.sym.Convolution({DATA}, kernel=(1, 1), num_filter=16, name="conv")'
IMAGE = "data=(2, 16, 5, 4)"
UNCALIBRATED = 'calibrate=False, dtype="int8"'


def gives(operator: str, call: str, right: str) -> str:
    """Fails unless the first output is `right`, which may end in options such as `rtol=1e-12`."""
    return f'y = call("{operator}", {call})\nclose(y[0] if isinstance(y, list) else y, {right})'


def has_gradient(operator: str, call: str, right: str) -> str:
    """Fails unless the first gradient of the sum of the output is `right`."""
    return f'close(gradients("{operator}", {call})[0], {right}, atol=1e-4)'


def runs(operator: str, call: str) -> str:
    return f'call("{operator}", {call})'


def runs_backward(operator: str, call: str) -> str:
    return f'gradients("{operator}", {call})'


def refuses(operator: str, call: str) -> str:
    """Fails if the call returns."""
    return f'y = call("{operator}", {call})\nraise AssertionError(f"accepted: {{y}}")'


def adds(operator: str, call: str) -> str:
    """Fails unless `grad_req='add'` adds the gradient to what the buffer held."""
    return f'adds_gradients("{operator}", {call})'


def writes(operator: str, call: str) -> str:
    """Fails unless `grad_req='write'` replaces what the buffer held."""
    return f'writes_gradients("{operator}", {call})'


def fuses_rightly(setup: str, net: str, arguments: str) -> str:
    return f"{setup}    same_when_fused({net}, {arguments})\n"


def quantizes_rightly(net: str, arguments: str) -> str:
    return f"net = {net}\nsimilar_in_int8(net, {arguments})"
