"""Rewrites opcfg/catalog/witnesses.tsv from JSON reports of `opcfg run '*'`, one for each build.

A witness is a check that meets a defect, or reaches a kind of oneDNN primitive. The default run
takes them all. A row stays if no report meets its defect or primitive, since another CPU may.
"""

import math
import sys
from pathlib import Path

import opcfg
from opcfg.catalog import witnesses
from opcfg.checks.table import checks_for
from opcfg.defects.register import BY_NAME
from opcfg.spec.brief import brief_cases

TABLE = Path(__file__).parent.parent / "opcfg" / "catalog" / "witnesses.tsv"
PRIMITIVE = "oneDNN "


def met_by(result):
    return [*result.defects, *(PRIMITIVE + p for p in result.observed.get("primitives", ()))]


def cost_of(case, check):
    """In input elements, to which a check adds a fixed cost. Two checks make many calls."""
    elements = sum(math.prod(tensor.shape or ()) for tensor in case.tensors())
    return {"state": 5, "ways": 40}.get(check, 1) * (5000 + elements)


def plainest(report, costs):
    """For each thing met, the check with the fewest defects, and then the cheapest."""
    results = [r for r in report.results if r.status in ("passed", "known")]
    results = [r for r in results if (r.id, r.check) in costs]
    results.sort(key=lambda r: (len(r.defects), costs[r.id, r.check], len(r.id), r.id, r.check))
    best = {name: result for result in reversed(results) for name in met_by(result)}
    return {(name, result.id, result.check) for name, result in best.items()}


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    registry, rows = opcfg.builtin(), set()
    reports = list(map(opcfg.Report.load, sys.argv[1:]))
    telling = {result.id for report in reports for result in report.results if met_by(result)}
    cases = [case for case in registry.cases(full=True) if case.id in telling]
    costs = {(case.id, check): cost_of(case, check) for case in cases for check in checks_for(case)}
    for entry in map(registry._entry, registry.names()):
        costs |= {(c.id, check): 0 for c in brief_cases(entry, {}) for check in checks_for(c)}
    for report in reports:
        rows |= plainest(report, costs)
        costs |= {(case_id, check): 0 for _, case_id, check in rows}
    met = {name for name, _, _ in rows}
    left = (row for row in witnesses() if row[0] not in met)
    rows |= {tuple(row) for row in left if row[0] in BY_NAME or row[0].startswith(PRIMITIVE)}
    TABLE.write_text("".join("\t".join(row) + "\n" for row in sorted(rows)), "utf-8")
