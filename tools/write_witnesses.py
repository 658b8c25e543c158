"""Rewrites tests/catalog/witnesses.tsv from the JSON reports of default runs, one for each build.

A witness is a check that meets a defect. The tests run these, and a sample of the others.
"""

import sys
from pathlib import Path

from opcfg import Report

TABLE = Path(__file__).parent.parent / "tests" / "catalog" / "witnesses.tsv"


def witnesses(report: Report) -> set[tuple[str, str, str]]:
    """For each defect, the plainest check: with the fewest other defects, then the shortest id."""
    known = [result for result in report.results if result.status == "known"]
    known.sort(key=lambda result: (len(result.defects), len(result.id), result.id, result.check))
    plainest = {name: result for result in reversed(known) for name in result.defects}
    return {(name, result.id, result.check) for name, result in plainest.items()}


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    rows = sorted(set().union(*(witnesses(Report.load(path)) for path in sys.argv[1:])))
    TABLE.write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")
