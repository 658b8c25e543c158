"""The audit and the mantissa measurements as tables."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from opcfg.checks.audit import Injection
from opcfg.checks.faults import FAULTS
from opcfg.checks.mantissa import MantissaLoss

_SHOWN = 20
_MISS = ("id", "check", "fault", "defects")


def audit_summary(injections: Sequence[Injection]) -> dict[str, Any]:
    def counts(among: Sequence[Injection]) -> dict[str, int]:
        return {"injected": len(among), "caught": sum(injection.caught for injection in among)}

    by_fault = {fault: [i for i in injections if i.fault == fault] for fault in FAULTS}
    missed = sorted((i.id, i.check, i.fault, list(i.defects)) for i in injections if not i.caught)
    return {
        **counts(injections),
        "faults": {fault: counts(among) for fault, among in by_fault.items() if among},
        "known": counts([injection for injection in injections if injection.was_known]),
        "missed": [dict(zip(_MISS, miss, strict=True)) for miss in missed],
    }


def audit_lines(summary: dict[str, Any]) -> Iterator[str]:
    missed = summary["missed"]
    for miss in missed[:_SHOWN]:
        excuse = f", taken for {', '.join(miss['defects'])}" * bool(miss["defects"])
        yield f"MISSED {miss['id']} ({miss['check']}): {miss['fault']}{excuse}"
    if len(missed) > _SHOWN:
        yield f"... and {len(missed) - _SHOWN:,} more; --json FILE keeps them all."
    yield f"{'fault':<18}{'injected':>10}{'caught':>10}{'share':>9}"
    in_known = [("in known results", summary["known"])] * bool(summary["known"]["injected"])
    for fault, counts in [*summary["faults"].items(), *in_known, ("all", summary)]:
        injected, caught = counts["injected"], counts["caught"]
        yield f"{fault:<18}{injected:>10,}{caught:>10,}{caught / injected:>9.2%}"


def mantissa_lines(losses: Sequence[MantissaLoss], widths: Sequence[int]) -> Iterator[str]:
    yield "Worst error as a share of the largest output, by mantissa bits kept."
    width = max(len(loss.id) for loss in losses)
    yield f"{'case':<{width}}  rounded" + "".join(f"{bits:>9}" for bits in widths)
    for (case, rounded), row in itertools.groupby(losses, lambda loss: (loss.id, loss.rounded)):
        cells = ("-" if loss.error is None else f"{loss.error:.1e}" for loss in row)
        yield f"{case:<{width}}  {rounded:<7}" + "".join(f"{cell:>9}" for cell in cells)
