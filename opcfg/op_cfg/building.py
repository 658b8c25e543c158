"""Turns a scenario into a symbol with its inputs."""

from dataclasses import dataclass
from typing import Any

from opcfg.backend import subgraphs, symbols
from opcfg.backend.arrays import mxnet_dtype, to_numpy
from opcfg.backend.blocks import as_list, make_block
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.signatures import Unsupported, signature
from opcfg.catalog import builtin
from opcfg.graph.symbol_json import graph_of
from opcfg.op_cfg.functions import NotInBuild, builder_for
from opcfg.op_cfg.table import (
    CFG_RTOL_ATOL,
    CFG_SUBGRAPH,
    CfgBasedArg,
    Config,
    SubgraphCfg,
    TensorArg,
    adopted,
    split_row,
)
from opcfg.op_cfg.tensors import dtype_name
from opcfg.spec import ANYTHING, OpcfgError, SpecError, Subgraph
from opcfg.spec.errors import did_you_mean
from opcfg.spec.expand import choices
from opcfg.spec.operators import canonical, canonical_names


@dataclass(frozen=True)
class Traced:
    """`symbol` is fused if the scenario says so, and `inputs` holds an NDArray for each
    variable.
    """

    unfused: Any
    symbol: Any
    inputs: dict[str, Any]
    numpy_shapes: bool


def get_symblock_from_args_scenario(op_name: str, args_scenario: Config) -> tuple[Any, list[Any]]:
    """A SymbolBlock and its inputs: the arguments, then the auxiliary states."""
    traced = trace(op_name, args_scenario)
    inputs = [traced.inputs[name] for name in symbols.input_names(traced.symbol)]
    block = make_block(traced.symbol, traced.numpy_shapes)
    block.suits_caller = True
    return block, inputs


class _Scenario(dict[str, Any]):
    """Makes each `CfgBasedArg` when it is first asked for, which puts them in dependency order."""

    def __init__(self, entry: str, scenario: Config) -> None:
        pairs = (pair for key in scenario for pair in split_row(key, scenario[key]).items())
        super().__init__((name, adopted(value)) for name, value in pairs)
        self._entry = entry
        self._making: list[str] = []

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if not isinstance(value, CfgBasedArg):
            return value
        if name in self._making:
            cycle = " -> ".join([*self._making, name])
            raise SpecError.at(self._entry, name, f"derived arguments form a cycle: {cycle}")
        self._making.append(name)
        try:
            self[name] = value.gen_arg(self)
        except KeyError as missing:
            problem = f"depends on {missing}, which is not declared"
            raise SpecError.at(
                self._entry, name, problem + did_you_mean(str(missing), self)
            ) from None
        self._making.pop()
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def trace(op_name: str, args_scenario: Config) -> Traced:
    scenario = _Scenario(op_name, args_scenario)
    args = {name: scenario[name] for name in scenario if name not in (CFG_SUBGRAPH, CFG_RTOL_ATOL)}
    subgraph = SubgraphCfg(*scenario[CFG_SUBGRAPH]) if CFG_SUBGRAPH in scenario else None
    base_op = subgraph.base_op if subgraph else op_name
    build, result_op = builder_for(op_name, base_op)
    is_numpy = base_op.startswith("_np")
    mx = load_mxnet()
    given: dict[str, Any] = {}

    def as_argument(name: str, value: Any) -> Any:
        if not isinstance(value, mx.nd.NDArray | TensorArg):
            return value
        name = f"arg{name}" if name.isdigit() else name
        given[name] = value if isinstance(value, TensorArg) else value.as_nd_ndarray()
        return mx.sym.var(name).as_np_ndarray() if is_numpy else mx.sym.var(name)

    keywords = {name: as_argument(name, v) for name, v in args.items() if v is not None}
    positional = [keywords.pop(key) for key in sorted(filter(str.isdigit, keywords), key=int)]
    arrays = [value for value in given.values() if not isinstance(value, TensorArg)]
    with shape_semantics(numpy=True):
        numpy_shapes = is_numpy or any(0 in array.shape or not array.shape for array in arrays)
    with shape_semantics(numpy_shapes):
        try:
            outputs = as_list(build(*positional, **keywords))
        except (mx.MXNetError, TypeError, AssertionError) as error:
            _require_choices(base_op, keywords)
            raise SpecError.at(op_name, None, error_text(error)) from None
        unfused = mx.sym.Group([output.as_nd_ndarray() for output in outputs])
        inputs = _with_inferred(op_name, unfused, given)
        symbol = _fused(unfused, inputs, subgraph, result_op) if subgraph else unfused
    return Traced(unfused, symbol, inputs, numpy_shapes)


def _require_choices(operator: str, args: dict[str, Any]) -> None:
    """A word that the catalog knows and this build does not is no mistake in the table."""
    if operator not in builtin().names():
        return
    for _, declared in choices(builtin()._entry(operator)):
        for name, value in declared.items():
            if isinstance(value, str) and value == args.get(name):
                offered = signature(operator).enum_values(name)
                if offered and value not in offered:
                    raise NotInBuild(f"this build's {operator} has no {name}={value}")


def _with_inferred(entry: str, symbol: Any, given: dict[str, Any]) -> dict[str, Any]:
    arrays = {name: value for name, value in given.items() if not isinstance(value, TensorArg)}
    missing = [name for name in symbol.list_inputs() if name not in arrays]
    if missing:
        shapes, _ = symbols.infer_shapes(symbol, {k: v.shape for k, v in arrays.items()})
        dtypes, _ = symbols.infer_dtypes(
            symbol, {k: dtype_name(v.dtype) for k, v in arrays.items()}
        )
    for name in missing:
        if name not in given:
            raise SpecError.at(entry, name, "MXNet needs this input, and the entry has none")
        if shapes[name] is None:
            raise SpecError.at(entry, name, "MXNet cannot infer its shape; give an array")
        made = given[name].gen_tensor(shapes[name], mxnet_dtype(dtypes[name] or "float32"))
        arrays[name] = made.as_nd_ndarray()
    return arrays


def _fused(symbol: Any, inputs: dict[str, Any], subgraph: SubgraphCfg, operator: str) -> Any:
    data = {name: to_numpy(array) for name, array in inputs.items()}
    subgraphs.require_backend(subgraph.backend)
    if operator in canonical_names():
        try:
            signature(operator)
        except Unsupported as error:
            raise NotInBuild(str(error)) from None
    fused = subgraphs.fuse(symbol, Subgraph(ANYTHING, backend=subgraph.backend), data)
    got = [node.operator for node in graph_of(fused).nodes]
    if canonical(operator) not in got:
        raise OpcfgError(
            f"{subgraph.backend} made {', '.join(got)} of {subgraph.base_op}, not {operator}"
        )
    return fused
