"""A sweep as a table, and as CSV."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields

from opcfg.checks.sweep import SweepRow
from opcfg.report.model import setting_text


def sweep_lines(rows: Sequence[SweepRow]) -> Iterator[str]:
    for (case, distribution), group in itertools.groupby(rows, lambda r: (r.id, r.distribution)):
        yield f"{case}, {distribution} data"
        yield f"  {'setting':<42}{'SQNR dB':>8}{'worst':>9}{'clipped':>9}"
        yield from map(_line, group)
        yield ""
    yield "* is the best int8 setting. The worst error is a share of the largest output."


def _line(row: SweepRow) -> str:
    setting = setting_text(vars(row))
    start = f"{'*' if row.is_best else ' '} {setting:<42}"
    if row.status != "ok":
        return f"{start}{row.status}: {row.message[:90]}"
    sqnr = "-" if row.sqnr_db is None else f"{row.sqnr_db:.1f}"
    shares = ("-" if s is None else f"{s:.2%}" for s in (row.worst_error, row.clipped_share))
    return f"{start}{sqnr:>8}" + "".join(f"{share:>9}" for share in shares)


def sweep_csv(rows: Sequence[SweepRow]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(field.name for field in fields(SweepRow))
    writer.writerows(map(_as_text, astuple(row)) for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
