"""Random tensors for tables. They leave NumPy's and MXNet's random state alone."""

from typing import Any

import numpy as np

from opcfg.backend.arrays import to_mxnet
from opcfg.numerics import fills
from opcfg.op_cfg.table import Config
from opcfg.spec import OpcfgError, Tensor, dtypes, indices, normal

DEFAULT_SHAPE = (8,)

_generator = fills.generator("op_cfg")


def dtype_name(dtype: Any) -> str:
    """MXNet spells bfloat16 as a record with one field of that name."""
    try:
        described = np.dtype(dtype)
        name = described.names[0] if described.names else described.name
    except TypeError:
        name = str(dtype)
    if name not in dtypes.ALL:
        raise OpcfgError(f"unknown dtype {dtype!r}; use {', '.join(dtypes.ALL)}")
    return name


def draw(tensor: Tensor, shape: Any, dtype: Any, rng: np.random.Generator = _generator) -> Any:
    return to_mxnet(fills.draw(tensor, tuple(map(int, shape)), dtype_name(dtype), rng))


def default_tensor(dim_or_shape: int | tuple[int, ...], dtype: Any) -> Any:
    """Standard normal values, of this shape or of this many axes of size 8."""
    shape = DEFAULT_SHAPE * dim_or_shape if isinstance(dim_or_shape, int) else dim_or_shape
    return draw(normal(), shape, dtype)


def common_weight_tensor(shape: tuple[int, ...], dtype: Any, numpy: bool = False) -> Any:
    """Normal values with deviation 0.1; as an `mx.np` array if `numpy`."""
    array = draw(normal(scale=0.1), shape, dtype)
    return array.as_np_ndarray() if numpy else array


def valatt_attention_tensor(cfg: Config) -> Any:
    """Zeros and ones of shape (batch, heads, length, length)."""
    projections = cfg["queries_keys_values"]
    batch, length, _ = projections.shape
    return draw(indices(high=2), (batch, cfg["heads"], length, length), projections.dtype)
