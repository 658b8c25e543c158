"""Rewrites opcfg/catalog/witnesses.tsv from JSON reports of `opcfg run '*'`, one for each build.

A witness is a check that meets a defect, or reaches a kind of oneDNN primitive. The default run
takes them all. A row stays if no report meets its defect or primitive, since another CPU may.
"""

import sys
from pathlib import Path

import opcfg
from opcfg.catalog import witnesses
from opcfg.defects.register import BY_NAME

TABLE = Path(__file__).parent.parent / "opcfg" / "catalog" / "witnesses.tsv"
PRIMITIVE = "oneDNN "


def met_by(result):
    return [*result.defects, *(PRIMITIVE + p for p in result.observed.get("primitives", ()))]


def plainest(report, chosen):
    """For each thing met, the check with the fewest defects; then a `chosen` or a short id."""
    results = [result for result in report.results if result.status in ("passed", "known")]
    results.sort(key=lambda r: (len(r.defects), r.id not in chosen, len(r.id), r.id, r.check))
    best = {name: result for result in reversed(results) for name in met_by(result)}
    return {(name, result.id, result.check) for name, result in best.items()}


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    rows = set()
    for path in sys.argv[1:]:
        rows |= plainest(opcfg.Report.load(path), {case_id for _, case_id, _ in rows})
    met = {name for name, _, _ in rows}
    left = (row for row in witnesses() if row[0] not in met)
    rows |= {tuple(row) for row in left if row[0] in BY_NAME or row[0].startswith(PRIMITIVE)}
    TABLE.write_text("".join("\t".join(row) + "\n" for row in sorted(rows)), "utf-8")
