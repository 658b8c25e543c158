"""The record of a known defect, and the rule for what it explains."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from opcfg.checks.result import Finding, Result
from opcfg.spec.args import call_by_name, required
from opcfg.spec.case import Case
from opcfg.spec.operators import canonical

V1, V2 = "1.9.1", "2.0.0b1"


@dataclass(frozen=True)
class Defect:
    """A fault in MXNet. It explains a finding only if every stated condition holds.

    script: plain MXNet and NumPy that fails in this way where the defect is present. It alone
        decides whether the defect applies; `builds` and `cpu` tell readers what to expect.
    operators, symptoms, dtypes, values, memory: names separated by spaces, of which one must match.
    when: a further condition. It takes the operator's arguments by name, and `case`, `node`
        and `finding`.
    stage, message: regular expressions to find in those fields of the finding.
    kernel: "onednn" or "native", if only that kind of kernel has the fault.
    fused: only a graph that went through a subgraph backend has the fault.
    int8: only a graph that went through the quantizer has it.
    debatable: why someone might call this behaviour intended.
    """

    name: str
    summary: str
    _: KW_ONLY
    operators: str
    symptoms: str
    script: str
    builds: tuple[str, ...] = (V1, V2)
    cpu: str = ""
    fused: bool = False
    int8: bool = False
    kernel: Literal["onednn", "native"] | None = None
    dtypes: str = ""
    values: str = ""
    memory: str = ""
    when: Callable[..., object] | None = None
    stage: str = ""
    message: str = ""
    workaround: str = ""
    debatable: str = ""

    def describes(self, case: Case, result: Result, finding: Finding) -> bool:
        return (
            finding.symptom in self.symptoms.split()
            and (not self.dtypes or case.dtype in self.dtypes.split())
            and (not self.values or case.values in self.values.split())
            and (not self.memory or case.memory in self.memory.split())
            and (not self.fused or bool(case.subgraph or case.int8))
            and (not self.int8 or case.int8 is not None)
            and self._has_kernel(case, result)
            and re.search(self.stage, finding.stage) is not None
            and re.search(self.message, finding.message) is not None
            and self._has_node(case, finding)
        )

    def is_shown_by(self, outcome: Finding) -> bool:
        """Whether the script failed in this defect's way, and not by some accident."""
        if outcome.symptom == "assertion":
            return True
        if outcome.symptom == "exception" and not re.search(self.message, outcome.message):
            return False
        return outcome.symptom in self.symptoms.split()

    def _has_kernel(self, case: Case, result: Result) -> bool:
        if self.kernel is None or case.native:
            return self.kernel != "onednn"
        # A crash leaves no record of what ran, and an exception may come before any primitive.
        raised = any(finding.symptom == "exception" for finding in result.findings)
        return result.kernel in (None, self.kernel) or (raised and self.kernel == "onednn")

    def _has_node(self, case: Case, finding: Finding) -> bool:
        for node in case.nodes:
            if canonical(node.facts.operator) in self.operators.split():
                args = {**node.args, "case": case, "node": node, "finding": finding}
                if self.when is None or (
                    all(name in args for name in required(self.when))
                    and call_by_name(self.when, args)
                ):
                    return True
        return False
