"""`state`: nothing that an earlier call leaves behind may change a result."""

from collections.abc import Iterator
from contextlib import suppress

from opcfg.backend.model import Model
from opcfg.checks.trial import Subject, Trial
from opcfg.spec.args import is_input
from opcfg.spec.case import Case
from opcfg.spec.variants import axes_of, resize

MODES: dict[str, dict[str, bool]] = {
    "": {},
    "static_alloc, ": {"static_alloc": True},
    "static_shape, ": {"static_alloc": True, "static_shape": True},
}
_RELATIVES = 2
_DRAWS = 32
"""Enough for even a coin to show both sides."""


def check_state(trial: Trial) -> None:
    first = trial.subject
    model = trial.model()
    if not _judge(trial, model, first):
        return
    if trial.case.is_random:
        with trial.stage("seeding"):
            _check_seeding(trial, model)
    later = later_calls(first)
    for mode, flags in MODES.items():
        model = trial.model(active=True, **flags)
        with trial.stage(f"{mode}second call"):
            arrays = model.arrays(trial.graph.data)
            model.call(arrays)
            is_stateful = any(step.facts.updates for step in trial.graph.steps)
            again = model.arrays(trial.graph.data) if is_stateful else arrays
            trial.judge(model.call(again), first.expected())
        for name, subject in later.items():
            with trial.stage(mode + name):
                _judge(trial, model, subject)
    with trial.stage("export and reload"):
        _judge(trial, model.reloaded(), first)
    for growth, relative in enumerate(_nearest_relatives(trial.case), start=2):
        with trial.stage(f"after {relative.id}"):
            _after_other_attributes(trial, relative, growth)


def _check_seeding(trial: Trial, model: Model) -> None:
    """A seed repeats its sequence of draws, and the draws within a sequence differ."""

    def draws() -> list[bytes]:
        trial.reseed()
        drawn: list[bytes] = []
        while len(set(drawn)) < 2 and len(drawn) < _DRAWS:
            drawn.append(model.run(trial.graph.data)[0].tobytes())
        return drawn

    first = draws()
    trial.require(first == draws(), "unseeded", "the same seed gave other values")
    trial.require(len(set(first)) > 1, "repeats", f"{_DRAWS} calls drew the same values")


def later_calls(first: Subject) -> dict[str, Subject]:
    """What a block is called with after its first data, by the name of that stage."""
    later = {
        "new data": Subject(first.case, (first.seed, "again")),
        "new shapes": Subject(_grown(first.case, 1), first.seed),
        "first data again": first,
    }
    # Attributes that follow the data or its shape make another graph, not another call.
    return {name: subject for name, subject in later.items() if _fits(subject, first)}


def _judge(trial: Trial, model: Model, subject: Subject) -> bool:
    return trial.judge(model.call(model.arrays(subject.graph.data)), subject.expected())


def _fits(subject: Subject, original: Subject) -> bool:
    steps = zip(subject.graph.steps, original.graph.steps, strict=True)
    return all((a.attrs, a.inputs) == (b.attrs, b.inputs) for a, b in steps)


def _grown(case: Case, growth: int) -> Case:
    for name, uses in axes_of(case).items():
        case = resize(case, name, uses[0] + growth)
    return case


def _nearest_relatives(case: Case) -> Iterator[Case]:
    """Cases with the same first input that differ least, which a cache key may confuse."""
    args = case.args
    leading = next((name for name, value in args.items() if is_input(value)), "")

    def differences(other: Case) -> int:
        others = other.args
        return sum(repr(args.get(name)) != repr(others.get(name)) for name in {*args, *others})

    alike = [c for c in case.relatives if repr(c.args.get(leading)) == repr(args.get(leading))]
    yield from sorted(filter(differences, alike), key=differences)[:_RELATIVES]


def _after_other_attributes(trial: Trial, relative: Case, growth: int) -> None:
    """Runs the relative first, at sizes that this process has not seen, then judges the case."""

    def trial_of(case: Case) -> Trial:
        grown = _grown(case, growth)
        return Trial(Subject(grown, trial.subject.seed), trial.trace)

    # The relative's own results are judged under its own id.
    with suppress(Exception):
        other = trial_of(relative)
        other.model().run(other.graph.data)
    own = trial_of(trial.case)
    _judge(trial, own.model(), own.subject)
