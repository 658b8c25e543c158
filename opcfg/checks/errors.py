"""`errors`: input that the entry declares illegal must raise."""

from opcfg.backend.limits import error_text
from opcfg.backend.signatures import Unsupported
from opcfg.checks.trial import Trial
from opcfg.numerics.compare import Comparison
from opcfg.spec.errors import OpcfgError


def check_errors(trial: Trial) -> None:
    try:
        outputs = trial.model().run(trial.graph.data)
    except (Unsupported, OpcfgError):
        raise
    except Exception as error:
        trial.observed["raised"] = error_text(error)
        trial.note(Comparison())
    else:
        shapes = ", ".join(str(output.shape) for output in outputs)
        trial.note(Comparison("accepted", f"illegal input gave a result of shape {shapes}"))
