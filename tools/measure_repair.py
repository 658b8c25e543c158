"""Measures `model repair` on network-like random graphs, as judged by plain MXNet.

The graphs are those of `opcfg explore --no-known`. Each becomes a model whose first variable is its
input. judge_model.py holds the original and the repair to the graph's reference and its bound.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from opcfg.backend.exported import params_file
from opcfg.backend.loader import shape_semantics
from opcfg.backend.symbols import build_symbol
from opcfg.model.exported import ExportedModel
from opcfg.numerics.expected import expect
from opcfg.runner.worker import Worker
from opcfg.search.generate.draw import KINDS, draw

BATCH = 50


def export(number, seed, folder):
    graph = draw(number, seed, False)[0].graph
    (name, data), *params = graph.data.items()
    with shape_semantics(graph.needs_numpy_shapes):
        symbol = build_symbol(graph)
        (folder / f"{number}-symbol.json").write_text(symbol.tojson())
    with shape_semantics(False):
        (folder / f"{number}-0000.params").write_bytes(params_file(symbol, dict(params)))
    due = {}
    for port, output in enumerate(expect(graph)):
        due |= {f"right{port}": output.values, f"allowed{port}": output.allowed}
    np.savez(folder / f"{number}.npz", name=name, data=data, **due)


def exported(worker, numbers, seed, folder):
    """The numbers whose files are written. Inference may crash on a graph, which is left out."""
    waiting = []
    while waiting := [*waiting, *itertools.islice(numbers, BATCH - len(waiting))]:
        outcomes = list(worker.run([partial(export, n, seed, folder) for n in waiting]))
        yield from (n for n, outcome in zip(waiting, outcomes, strict=False) if outcome is None)
        waiting = waiting[len(outcomes) :]


class Measurement:
    def __init__(self, worker, judge, folder):
        self.worker, self.judge, self.folder = worker, judge, folder
        self.counts, self.defects = Counter(), Counter()

    def fault(self, number, suffix=""):
        question = [f"{self.folder}/{number}{suffix}", f"{self.folder}/{number}.npz"]
        print(json.dumps(question), file=self.judge.stdin, flush=True)
        return json.loads(self.judge.stdout.readline())

    def repair(self, number):
        model = ExportedModel(self.folder / f"{number}-symbol.json")
        model._worker = self.worker
        data = np.load(self.folder / f"{number}.npz")["data"]
        return model.repair(data, out=self.folder / f"{number}fixed", batch_size=len(data))

    def add(self, number, fault):
        found = self.repair(number)
        status, changes = found["status"], found["changes"]
        left = self.fault(number, "fixed") if found["files"] else ""
        if left:
            outcome = "CLAIMED WRONGLY"
        elif not fault:
            outcome = "no alarm" if status == "right" else "ALARM"
        elif status != "repaired":
            outcome = "NOT REPAIRED"
        elif all(change["defects"] for change in changes):
            outcome = "named and repaired"
        else:
            outcome = "REPAIRED WITHOUT A NAME"
        kind = "wrong" if fault else "right"
        self.counts.update([kind, f"{kind}: {outcome}"])
        self.defects.update(found["defects"])
        if outcome.isupper():
            told = {key: found[key] for key in ("faults", "changes", "reason", "setting")}
            print(f"graph/{number} {outcome}: judged {left or fault!r}; {told}", flush=True)


def measure(options, folder):
    script = Path(__file__).with_name("judge_model.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    deadline = time.monotonic() + 60 * options.minutes
    with (
        Worker() as worker,
        subprocess.Popen([sys.executable, "-I", script], env=environment, **pipes) as judge,
    ):
        found = Measurement(worker, judge, folder)
        counts, wanted = found.counts, {"wrong": options.wrong, "right": options.right}
        numbers = iter(options.numbers or itertools.count(KINDS.index("network"), len(KINDS)))
        for number in exported(worker, numbers, options.seed, folder):
            if time.monotonic() > deadline or all(counts[k] >= n for k, n in wanted.items()):
                break
            counts["drawn"] += 1
            kind = "wrong" if (fault := found.fault(number)) else "right"
            if counts[kind] < wanted[kind]:
                found.add(number, fault)
    for name, count in [*sorted(counts.items()), *found.defects.most_common()]:
        print(f"{count:6} {name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", type=int, nargs="*", help="only the graphs with these numbers")
    parser.add_argument("--wrong", type=int, default=200, help="how many wrong graphs to repair")
    parser.add_argument("--right", type=int, default=200, help="how many right graphs to try")
    parser.add_argument("--minutes", type=float, default=60, help="stop after this long")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="an existing folder, for the models' files")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(chosen, chosen.keep or Path(scratch))
