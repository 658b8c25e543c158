"""Gets a result from a check whose actions may kill the process."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opcfg.backend.callbacks import dropped_in
from opcfg.defects.script import run_script
from opcfg.graph.program import Environment
from opcfg.numerics.symptoms import Symptom
from opcfg.runner.attempt import Attempt, Hearing
from opcfg.runner.host import Died, Hung
from opcfg.runner.worker import Worker
from opcfg.trial.finding import Failure
from opcfg.trial.progress import Place

_CAUSE = re.compile(r"what\(\):|corrupt|invalid (pointer|size|next size)|Assertion")
_AT_ONCE = 12


def hear(
    worker: Worker,
    attempt: Attempt,
    outcome: Hearing | Died | Hung | None = None,
    suspects: Sequence[Place] = (),
) -> Hearing:
    outcome = outlast(worker, attempt, outcome, suspects)
    if isinstance(outcome, Hearing):
        return outcome
    failure = failure_of(outcome)
    return Hearing.failed(attempt.job, failure.symptom, failure.message)


def outlast(
    worker: Worker, attempt: Any, outcome: Any = None, suspects: Sequence[Place] = ()
) -> Any:
    """Runs an attempt in fresh processes, each time without the action that killed the last.

    Damaged memory kills at some later time, so any `suspects` that have run are blamed first.
    It ends as `Died` or `Hung` only if it was not an action that did that, but the judging of one.
    """
    outcome = outcome or worker.call(attempt, attempt.environment)
    while isinstance(outcome, Died | Hung):
        ran = [
            place for place in suspects if place <= outcome.place and place not in attempt.failures
        ]
        if not ran and outcome.place in attempt.failures:
            break
        blamed = dict.fromkeys(ran or [outcome.place], failure_of(outcome))
        attempt = replace(attempt, failures={**attempt.failures, **blamed})
        outcome = worker.call(attempt, attempt.environment)
    return outcome


def successes(worker: Worker, attempts: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Each attempt that gives a value other than None in a fresh process, with that value.

    Most give None, so they are first tried several to a process.
    """
    for environment, alike in itertools.groupby(attempts, lambda attempt: attempt.environment):
        waiting: list[Any] = []
        while waiting := [*waiting, *itertools.islice(alike, _AT_ONCE - len(waiting))]:
            outcomes = list(worker.run(waiting, environment, is_last=bool))[: len(waiting)]
            attempt, waiting = waiting[len(outcomes) - 1], waiting[len(outcomes) :]
            if outcomes[-1] is not None:
                outcome = outlast(worker, attempt, None if outcomes[1:] else outcomes[0])
                if not isinstance(outcome, Died | Hung | None):
                    yield attempt, outcome


def script_failure(worker: Worker, script: str, environment: Environment) -> Failure | None:
    """How a standalone script fails in a fresh process, if it does."""
    outcome = worker.call(partial(run_script, script), environment)
    return failure_of(outcome) if isinstance(outcome, Died | Hung) else outcome


def failure_of(outcome: Died | Hung) -> Failure:
    if isinstance(outcome, Hung):
        return Failure(Symptom.HANG, str(outcome))
    last_words = [line.strip() for line in outcome.log.splitlines() if _CAUSE.search(line)][:1]
    causes = [*(line[:300] for line in last_words), dropped_in(outcome.log)]
    message = ": ".join(filter(None, [outcome.cause, *causes]))
    return Failure(Symptom.CRASH, message, outcome.signal)
