"""What an exported test holds each action to, as calls of `replay.Run`. This runs in a worker."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from opcfg.backend import subgraphs
from opcfg.defects.effects import Corrupts, Garbage, Raises
from opcfg.defects.explain import Explainer
from opcfg.defects.record import Defect
from opcfg.defects.register import BY_NAME
from opcfg.graph.program import Backward, Call, Fuse
from opcfg.numerics.answers import Oracle
from opcfg.numerics.arrays import Array
from opcfg.numerics.expected import Expected
from opcfg.numerics.symptoms import Symptom
from opcfg.trial import gradients
from opcfg.trial.assess import assess
from opcfg.trial.finding import ACTION, GRAPH, Finding, Part, Value
from opcfg.trial.outputs import with_leeway
from opcfg.trial.scope import Scope
from opcfg.trial.step import Step

_FATAL = "SIGSEGV SIGABRT SIGBUS SIGFPE SIGILL"


class Arrays(dict[str, Array]):
    """What goes into a file's .npz, named by content so that equal arrays are kept once."""

    def named(self, array: Array) -> str:
        array = np.asarray(array)
        content = f"{array.dtype}{array.shape}".encode() + array.tobytes()
        name = hashlib.sha256(content).hexdigest()[:16]
        self[name] = array
        return f"a[{name!r}]"


class Claims:
    """For one action. `findings` are those that known defects explain in its whole program.

    `step` has an empty observation unless the action was run, as it is where it has findings.
    """

    def __init__(
        self, step: Step, findings: Sequence[Finding], arrays: Arrays, oracle: Oracle
    ) -> None:
        self._step, self._arrays, self._oracle = step, arrays, oracle
        self._own = {f.value: f for f in findings if f.place == step.place}
        # Garbage may look right in one call and wrong in the next.
        self._erratic = {f.value: f for f in findings if _has(f, Garbage)}
        self._corrupting = next((f for f in findings if _has(f, Corrupts)), None)

    def of_failure(self) -> str:
        """The `Known` for an action that may end without a result, or nothing."""
        if self._corrupting:
            return _known(self._corrupting, raises="MXNetError", dies=f"{_FATAL} SIGALRM")
        finding = self._own.get(ACTION)
        if finding and finding.symptom is Symptom.EXCEPTION:
            effects = (effect for defect in _registered(finding) for effect in defect.effects)
            messages = [effect.message for effect in effects if isinstance(effect, Raises)]
            return _known(finding, raises="|".join(messages) or finding.error.partition(":")[0])
        if finding and finding.symptom in (Symptom.CRASH, Symptom.HANG):
            return _known(finding, dies="SIGALRM" if finding.symptom is Symptom.HANG else _FATAL)
        return ""

    def lines(self) -> Iterator[str]:
        scope = self._step.scope
        match scope.moment.action:
            case Call():
                yield from self._outputs(scope)
            case Backward():
                for name in scope.moment.call.wanted:
                    value = Value(Part.GRADIENT, name)
                    yield self._compared(f"gradient of {name}", f"grads[{name!r}]", value)
            case Fuse(subgraph) if subgraph:
                if (wanted := subgraphs.expected_nodes(subgraph, scope.moment.graph)) is not None:
                    flags = ([k for k in n.attrs if _is_set(k, n.attrs[k])] for n in wanted)
                    names = [
                        " ".join([n.operator, *sorted(own)])
                        for n, own in zip(wanted, flags, strict=True)
                    ]
                    yield _call("nodes", "net", repr(names), self._excuse(GRAPH))

    def _outputs(self, scope: Scope) -> Iterator[str]:
        count = len(scope.answers.outputs(scope.moment.call.training))
        finding = self._own.get(ACTION)
        is_miscounted = finding and finding.symptom is Symptom.COUNT
        yield _call("count", "outputs", str(count), self._excuse(ACTION) if is_miscounted else "")
        is_free = scope.answers.graph.nodes[-1].facts.canonical is not None
        yield from ["forms = in_form(outputs)"] * is_free
        for port in range(count):
            form = f"form=forms[{port}]" * is_free
            yield self._compared(
                f"output {port}", f"outputs[{port}]", Value(Part.OUTPUT, port), form
            )

    def _compared(self, name: str, array: str, value: Value, form: str = "") -> str:
        right = self._right(self._step.scope, value, None)
        return _call("compare", repr(name), array, right, self._excuse(value), form)

    def _excuse(self, value: Value) -> str:
        if finding := self._erratic.get(value) or self._corrupting:
            return _known(finding)
        if not (finding := self._own.get(value)):
            return ""
        seen = self._step.scope.seen
        got = seen.gradients.get(str(value.name)) if value.part is Part.GRADIENT else None
        if value.part is Part.OUTPUT and seen.outputs:
            got = seen.outputs[int(value.name)]
        if got is None:
            return _known(finding)
        explainer = Explainer(self._step, [], _registered(finding), self._oracle)
        scope = explainer.scope_under(finding.defects)
        if assess(scope).wrong & {value, ACTION}:  # It took a cure to explain it.
            return _known(finding)
        return f"known=Known({', '.join(finding.defects)!r}, {self._right(scope, value, got)})"

    def _right(self, scope: Scope, value: Value, got: Array | None) -> str:
        """`got` is for a defect's leeway, which may go by what came out."""
        if value.part is Part.OUTPUT:
            expected = scope.answers.outputs(scope.moment.call.training)[int(value.name)]
            if got is not None:
                expected = with_leeway(scope, int(value.name), got, expected)
            return self._stated(expected)
        name, action = str(value.name), scope.moment.action
        assert isinstance(action, Backward)
        like = scope.answers.graph.data[name]
        right = scope.answers.derivatives(action.heads, scope.moment.call.training).of(name)
        leeway = scope.leeway(value, like if got is None else got, None)
        if leeway.held is None:
            leeway = replace(leeway, held=float(scope.moment.call.requests.get(name) == "add"))
        elements, slopes = gradients.bounds_of(right, like.dtype.name, leeway)
        sums = [
            f"({self._arrays.named(slope.direction)}, {slope.value!r}, {slope.width!r})"
            for slope in slopes.values()
            if np.isfinite(slope.value + slope.width)
        ]
        more = f", sums=[{', '.join(sums)}]" * bool(sums)
        is_partial = right.is_partial and leeway.gradient is None
        return self._stated(elements, more + ", only_finite=True" * is_partial)

    def _stated(self, expected: Expected, more: str = "") -> str:
        values, allowed = map(self._arrays.named, (expected.values, expected.allowed))
        return f"Right({expected.dtype!r}, {values}, {allowed}{more})"


def _is_set(attribute: str, value: object) -> bool:
    return attribute.startswith("with_") and str(value).lower() != "false"


def _call(method: str, *arguments: str) -> str:
    return f"run.{method}({', '.join(filter(None, arguments))})"


def _known(finding: Finding, **ends: str) -> str:
    stated = "".join(f", {name}={text!r}" for name, text in ends.items())
    return f"known=Known({', '.join(finding.defects)!r}{stated})"


def _registered(finding: Finding) -> list[Defect]:
    return [BY_NAME[name] for name in finding.defects if name in BY_NAME]


def _has(finding: Finding, kind: type) -> bool:
    return any(isinstance(e, kind) for defect in _registered(finding) for e in defect.effects)
