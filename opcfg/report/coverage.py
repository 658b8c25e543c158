"""A build's operators against a registry's entries."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from opcfg.backend.signatures import Signature
from opcfg.checks.table import CHECKS, checks_for
from opcfg.report.depth import KINDS, Tally, Use, depth_lines, tally, unused_values
from opcfg.spec import DROP, Case, Registry
from opcfg.spec.op import Missing
from opcfg.spec.operators import canonical


def _fused_operators(case: Case) -> Iterator[str]:
    for outcome in (case.subgraph.into, case.subgraph.on_mxnet1) if case.subgraph else ():
        if outcome and not isinstance(outcome, str | Missing):
            yield from (node if isinstance(node, str) else node.operator for node in outcome)


def _uses(registry: Registry) -> dict[str, Use]:
    uses: dict[str, Use] = defaultdict(Use)
    for case in registry.cases("*"):
        if case.front or not all(node.facts.reference for node in case.nodes):
            continue
        checks = checks_for(case)
        for operator in {*case.ops, *_fused_operators(case)}:
            uses[canonical(operator)].entries[case.entry] = None
            uses[canonical(operator)].checks.update(checks)
        for node in case.nodes if not case.illegal else ():
            if not case.changes or any(tensor.storage for tensor in case.tensors()):
                uses[canonical(node.facts.operator)].nodes.append(node)
    return uses


def starting_entry(operator: Signature) -> str:
    """Python for a first entry, with every input, required attribute and enum value."""
    lines = []
    for name, kind in operator.arguments.items():
        if operator.takes_tensor(name):
            value = "(normal(3, 4), normal(3, 4))" if "[]" in kind else "normal(3, 4)"
        elif choices := [choice for choice in operator.enum_values(name) if choice != "None"]:
            value = f"each({', '.join(map(repr, choices))})"
        elif operator.default(name) is DROP and name != operator.count_attr:
            value = "..."
        else:
            continue
        lines.append(f"        {name!r}: {value},\n")
    facts = "    reference=...,\n    external=True,\n"
    return f"Op(\n    {operator.name!r},\n    args={{\n{''.join(lines)}    }},\n{facts})"


def coverage(
    operators: Sequence[Signature],
    registry: Registry,
    families: Mapping[str, str],
    excluded: Mapping[str, str],
    shallow: Mapping[str, Mapping[str, str]] | None = None,
) -> dict[str, Any]:
    """`families` gives each entry's family, and `excluded` each excluded operator's reason.

    `shallow` gives, for each kind of depth, the reasons that `tally` takes.
    """
    uses = _uses(registry)
    found: dict[str, Any] = {"covered": [], "excluded": [], "missing": [], "operators": {}}
    for operator in operators:
        name = operator.catalog_name
        details: dict[str, Any]
        if name in uses:
            entries = sorted(uses[name].entries, key=lambda entry: canonical(entry) != name)
            kind, details = (
                "covered",
                {
                    "family": families.get(entries[0], "your own"),
                    "entries": entries,
                    "checks": [check for check in CHECKS if check in uses[name].checks],
                    "unused_values": unused_values(operator, uses[name]),
                },
            )
        elif name in excluded:
            kind, details = "excluded", {"reason": excluded[name]}
        else:
            kind, details = "missing", {"starting_entry": starting_entry(operator)}
        found[kind].append(operator.name)
        found["operators"][operator.name] = details
    covered = [
        (o.catalog_name, o, uses[o.catalog_name]) for o in operators if o.catalog_name in uses
    ]
    found["depth"] = {
        kind: tally(
            (item for one in covered for item in items(*one)), (shallow or {}).get(kind, {})
        )
        for kind, items in KINDS.items()
    }
    return found


def front_end(functions: Iterable[str], registry: Registry, excluded: Mapping[str, str]) -> Tally:
    """A build's public functions, as one more kind of depth."""
    fronts = (registry._entry(name).facts.front for name in registry.names())
    called = {front.target for front in fronts if front}
    return tally(((name, name in called) for name in functions), excluded)


def is_complete(found: Mapping[str, Any]) -> bool:
    return not any(part["missing"] for part in (found, *found["depth"].values()))


def coverage_lines(found: Mapping[str, Any], verbose: bool) -> Iterator[str]:
    details = found["operators"]
    by_family = defaultdict(list)
    for name in found["covered"]:
        by_family[details[name]["family"]].append(name)
    yield f"{'family':<18}{'operators':>10}" + "".join(f"{check:>10}" for check in CHECKS)
    for family, names in sorted(by_family.items()):
        counts = (sum(check in details[name]["checks"] for name in names) for check in CHECKS)
        yield f"{family:<18}{len(names):>10}" + "".join(f"{n or '-':>10}" for n in counts)
        for name in names if verbose else ():
            yield f"  {name}: {', '.join(details[name]['checks'])}"
    yield "\nExcluded:"
    yield from (f"  {name}: {details[name]['reason']}" for name in found["excluded"])
    yield ""
    yield from depth_lines(found["depth"], verbose)
    for name in found["missing"]:
        yield f"\nMISSING {name}. A start for its entry:\n{details[name]['starting_entry']}"
    yield "\nOperators: " + ", ".join(
        f"{len(found[kind])} {kind}" for kind in ("covered", "excluded", "missing")
    )
