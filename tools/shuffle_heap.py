"""Lists the records of crashes whose scripts end otherwise when the heap is laid out differently.

Such a record goes unrecognized in some runs, which is a false alarm. It needs those ends among
its effects, or `Corrupts`.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from functools import partial
from textwrap import dedent

from opcfg.defects.effects import Crashes
from opcfg.defects.record import Defect
from opcfg.defects.register import REGISTER
from opcfg.defects.script import run_script, standalone
from opcfg.runner.host import Died, Hung
from opcfg.runner.pool import run_tasks
from opcfg.runner.survival import failure_of
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import Worker

SHUFFLE = """
import random
libc, draw = ctypes.CDLL(None), random.Random({seed})
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
largest, count = draw.choice([100, 600, 3000]), draw.choice([3, 20, 300, 20000])
for block in [libc.malloc(draw.randrange(largest)) for _ in range(draw.randrange(count))]:
    if draw.random() < 0.5:
        libc.free(block)
"""


def unforeseen_ends(defect: Defect, heaps: int, worker: Worker) -> Iterator[str]:
    if not Judge([]).is_present(worker, defect):
        return
    shown, others = 0, Counter[str]()
    for seed in range(heaps):
        script = standalone(SHUFFLE.format(seed=seed) + dedent(defect.script), defect.environment)
        outcome = worker.call(partial(run_script, script), defect.environment)
        seen = failure_of(outcome) if isinstance(outcome, Died | Hung) else outcome
        if seen and defect.is_shown_by(seen):
            shown += 1
        else:
            others[seen.error[:80] if seen else "passes"] += 1
    if others:
        yield f"{defect.name}: shown {shown} times, else {dict(others)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heaps", type=int, default=100, help="layouts to try for each record")
    heaps = parser.parse_args().heaps
    crashes = [d for d in REGISTER if any(isinstance(effect, Crashes) for effect in d.effects)]
    for line in run_tasks([partial(unforeseen_ends, d, heaps) for d in crashes], None, 3):
        print(line, flush=True)


if __name__ == "__main__":
    main()
