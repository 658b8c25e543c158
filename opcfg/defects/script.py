"""Runs a defect's reproduction, and makes it into a file that stands alone."""

from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet
from opcfg.defects.helpers import HELPERS
from opcfg.graph.program import Environment
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.emit import preamble
from opcfg.trial.finding import Failure, raised
from opcfg.trial.script_parts import with_helpers


def standalone(script: str, environment: Environment) -> str:
    return preamble(environment) + with_helpers(script, HELPERS) + "mx.nd.waitall()\n"


def run_script(script: str) -> Failure | None:
    """How a standalone script fails, if it does. This is for a worker, which it may kill."""
    load_mxnet()
    try:
        exec(compile(script, "<script>", "exec"), {"__name__": "__main__"})
    except AssertionError as error:
        return Failure(Symptom.VALUE, str(error))
    except Exception as error:
        return raised(error_text(error))
    return None
