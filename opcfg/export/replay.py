"""Runs exported tests. It is copied beside them, and needs Python 3.7, NumPy and pytest.

Each test runs in a fork of its own, since a faulty kernel may crash or hang, and MXNet reads
settings such as the oneDNN switch only once in a process.
"""

from __future__ import annotations

import faulthandler
import json
import os
import re
import signal
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pytest

FORMAT = 1
SECONDS = 120
"""For each action. One that a known defect makes hang gets 3."""
REFUSALS = ""
"""A regular expression for MXNet's ways of saying that it lacks something. Export fills it in."""
DECLINES = ""
"""The same for a backward pass that cannot add to its buffer, or takes no sparse array."""
_LARGEST = {
    "float16": 65504.0,
    "bfloat16": 2.0**127 * (2 - 2.0**-7),
    "float32": float(np.finfo(np.float32).max),
    "float64": float(np.finfo(np.float64).max),
}


class Right(NamedTuple):
    """An array's values, and the error allowed in each. An infinite one allows anything.

    sums: each (weights, value, allowed) bounds `sum(array * weights)`.
    only_finite: elements that come out as NaN or infinity have no right value.
    """

    dtype: str
    values: Any
    allowed: Any
    sums: Sequence[tuple[Any, float, float]] = ()
    only_finite: bool = False


class Known(NamedTuple):
    """How registered defects may spoil a result or an action, which then counts as xfail.

    gives: the wrong result, if a formula or a bound tells it.
    raises: a regular expression to find in the error.
    dies: the signals that may kill the process. SIGALRM stands for a hang.
    """

    defects: str
    gives: Right | None = None
    raises: str = ""
    dies: str = ""


def wrong_in(got: Any, dtype: str, right: Right) -> str:
    """What is wrong with an array of float64 or integers; "" if nothing is."""
    if (got.shape, dtype) != (right.values.shape, right.dtype):
        return f"expected {right.dtype} {right.values.shape}, got {dtype} {got.shape}"
    allowed = np.broadcast_to(right.allowed, got.shape)
    with np.errstate(all="ignore"):
        is_fair = (got == right.values) | np.isinf(allowed)
        error = np.abs(got.astype(np.float64) - right.values)
        if dtype in _LARGEST:
            is_fair |= np.isnan(got) & np.isnan(right.values)
            is_fair |= ~np.isfinite(got) & right.only_finite
            # Infinity stands for every number past the largest.
            overflowed = np.isinf(got) & (np.sign(got) == np.sign(right.values))
            short_by = np.maximum(_LARGEST[dtype] - np.abs(right.values), 0)
            error = np.where(overflowed, short_by, error)
        else:  # A float loses the last bits of an int64, but unequal integers differ by 1 or more.
            error = np.maximum(error, 1)
        ratios = np.where(is_fair, 0, np.fmin(error / allowed, np.inf))
        if (ratios > 1).any():
            at = np.unravel_index(np.argmax(ratios), got.shape)
            return (
                f"at {list(map(int, at))} expected {right.values[at]}, got {got[at]}, allowed "
                f"error {allowed[at]:.3g}; {(ratios > 1).sum()} of {got.size} elements are wrong"
            )
        for weights, value, width in right.sums:
            total = np.sum(got * weights)
            if not abs(total - value) <= width:
                return f"a weighted sum should be {value} to within {width:.3g}, but is {total}"
    return ""


def _dtype_of(array: Any) -> str:
    """MXNet spells bfloat16 as a record with one field of that name."""
    return (np.dtype(array.dtype).names or [np.dtype(array.dtype).name])[0]


def values_of(array: Any) -> Any:
    dtype = _dtype_of(array)
    plain = (array.astype("float32") if dtype == "bfloat16" else array).asnumpy()
    return plain.astype(np.float64) if dtype in _LARGEST else plain


class _Ended(BaseException):
    """The rest of the test cannot run, and the reason has been told."""


class Run:
    """One test, in its fork. It tells the parent of each action, and of all that goes wrong."""

    def __init__(self, suite: Suite, pipe: int) -> None:
        self._suite, self._pipe, self._label = suite, pipe, ""

    def tell(self, kind: str, text: str, **more: str) -> None:
        os.write(self._pipe, (json.dumps({"kind": kind, "text": text, **more}) + "\n").encode())

    @contextmanager
    def action(
        self, label: str, known: Known | None = None, needed: bool = True, optional: bool = False
    ) -> Iterator[None]:
        """The later actions depend on a `needed` one. MXNet may decline an `optional` one."""
        self._label, known = label, known or Known("")
        self.tell("action", label, defects=known.defects, dies=known.dies)
        signal.alarm(3 if known.dies == "SIGALRM" else SECONDS)
        try:
            yield
            self._suite.mx.nd.waitall()
        except Exception as error:
            text = f"{type(error).__name__}: {' '.join(str(error).split())}".replace(": :", "::")
            if known.raises and re.search(known.raises, text):
                self.tell("xfail", f"{known.defects}: {label}: {text}")
            elif self._suite.declines(text):
                self.tell("skip", text)
            elif not (optional and re.search(DECLINES, text)):
                self.tell("fail", f"{label}: {traceback.format_exc()}")
            if needed:
                raise _Ended from None

    def _judge(self, name: str, problem: str, known: Known | None, other: str = "") -> None:
        """`other` is what is wrong even by the known defect's formula."""
        text = f"{self._label}: {name}: {problem}"
        if problem and known and not other:
            self.tell("xfail", f"{known.defects}: {text}")
        elif problem:
            self.tell("fail", text + (f". Nor is it {known.defects}: {other}" if known else ""))

    def count(self, outputs: Sequence[Any], right: int, known: Known | None = None) -> None:
        if len(outputs) != right:
            self._judge("outputs", f"expected {right}, got {len(outputs)}", known)
            raise _Ended

    def compare(
        self, name: str, array: Any, right: Right, known: Known | None = None, form: Any = None
    ) -> None:
        """`form` is the array with the reference's signs or order, where those are free."""
        got, dtype = values_of(array) if form is None else np.asarray(form), _dtype_of(array)
        other = wrong_in(got, dtype, known.gives) if known and known.gives else ""
        self._judge(name, wrong_in(got, dtype, right), known, other)

    def nodes(self, net: Any, right: list[str], known: Known | None = None) -> None:
        """The symbol's operators, each with the fusion flags that it has set."""
        got = []
        for node in json.loads(net.tojson())["nodes"]:
            attrs = node.get("attrs", {})
            flags = [k for k in attrs if k.startswith("with_") and attrs[k].lower() != "false"]
            if node["op"] != "null":
                got.append(" ".join([self._suite.newest_name(node["op"]), *sorted(flags)]))
        is_same = sorted(got) == sorted(right)
        self._judge("fused graph", "" if is_same else f"expected {right}, got {got}", known)


class Suite:
    """The tests of one file.

    build: the version that they were exported from, and whether it had oneDNN.
    aliases: for the file's operators, the newest name by each name.
    """

    def __init__(
        self,
        mx: Any,
        file: str,
        format: int,
        build: tuple[str, bool],
        aliases: Mapping[str, str],
    ) -> None:
        if format != FORMAT:
            raise ImportError(f"{file} is of format {format}, not {FORMAT}; export it again")
        self.mx, self.aliases, self._build = mx, aliases, build
        self._arrays = os.path.splitext(file)[0] + ".npz"
        enabled = {feature.name for feature in mx.runtime.feature_list() if feature.enabled}
        self.has_onednn = bool(enabled & {"ONEDNN", "MKLDNN"})
        self.is_other_build = (mx.__version__, self.has_onednn) != build

    def newest_name(self, operator: str) -> str:
        return self.aliases.get(operator, operator)

    def declines(self, error: str) -> bool:
        """Another build may lack things. The one that the tests came from had them."""
        return self.is_other_build and bool(re.search(REFUSALS, error))

    def test(
        self, variables: Mapping[str, str] | None = None, needs: str = ""
    ) -> Callable[[Callable[..., None]], Callable[[], None]]:
        """`needs` may name "onednn", and "release" if MXNet 1 and 2 differ on the right result."""

        def decorate(body: Callable[..., None]) -> Callable[[], None]:
            def test() -> None:
                if "onednn" in needs and not self.has_onednn:
                    pytest.skip(f"MXNet {self.mx.__version__} was built without oneDNN")
                if "release" in needs and self.mx.__version__[0] != self._build[0][0]:
                    pytest.skip(f"it holds for MXNet {self._build[0][0]} alone")
                _conclude(body.__doc__ or "", self._told_by(body, variables or {}))

            test.__name__, test.__doc__ = body.__name__, body.__doc__
            return test

        return decorate

    def _told_by(self, body: Callable[..., None], variables: Mapping[str, str]) -> list[Any]:
        reader, writer = os.pipe()
        child = os.fork()
        if child == 0:
            self._run(body, variables, Run(self, writer))
        os.close(writer)
        with os.fdopen(reader) as pipe:
            told = [json.loads(line) for line in pipe]
        status = os.waitpid(child, 0)[1]
        if told and told[-1]["kind"] == "end":
            return told
        last = next((t for t in told[::-1] if t["kind"] == "action"), {"text": "", "dies": ""})
        name = signal.Signals(os.WTERMSIG(status)).name if os.WIFSIGNALED(status) else "an exit"
        text = f"{last['text']}: {'it hung' if name == 'SIGALRM' else f'it died of {name}'}"
        if name in last["dies"].split():
            return [*told, {"kind": "xfail", "text": f"{last['defects']}: {text}"}]
        return [*told, {"kind": "fail", "text": text}]

    def _run(self, body: Callable[..., None], variables: Mapping[str, str], run: Run) -> NoReturn:
        try:
            # Handlers would hide the signal: MXNet 1's exits, and MXNet 2's runs on after SIGFPE.
            faulthandler.disable()
            for fatal in (signal.SIGSEGV, signal.SIGFPE, signal.SIGBUS, signal.SIGALRM):
                signal.signal(fatal, signal.SIG_DFL)
            os.environ.update(variables)
            body(run, np.load(self._arrays))
        except _Ended:
            pass
        except BaseException:
            run.tell("fail", traceback.format_exc())
        finally:
            run.tell("end", "")
            os._exit(0)


def _conclude(title: str, told: list[Any]) -> None:
    def texts(kind: str) -> list[str]:
        return [each["text"] for each in told if each["kind"] == kind]

    if texts("xfail") and not texts("fail"):
        pytest.xfail(texts("xfail")[0])  # Under --runxfail this returns.
    if texts("fail") or texts("xfail"):
        pytest.fail("\n".join([title, *(texts("fail") or texts("xfail"))]), pytrace=False)
    if texts("skip"):
        pytest.skip(texts("skip")[0])
