"""Lists the records of crashes whose scripts end otherwise when the heap is laid out differently.

Such a record goes unrecognized in some runs, which is a false alarm. It needs those ends among
its effects, or `Corrupts`. It exits with 1 if it lists any.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from textwrap import dedent

from opcfg.defects.effects import Crashes
from opcfg.defects.record import Defect
from opcfg.defects.register import REGISTER
from opcfg.defects.script import standalone
from opcfg.runner.pool import run_tasks
from opcfg.runner.survival import script_failure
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
        seen = script_failure(worker, script, defect.environment)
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
    tasks = [partial(unforeseen_ends, defect, heaps) for defect in crashes]
    if found := list(run_tasks(tasks, None, timeout=10)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
