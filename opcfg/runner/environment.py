"""The build, the CPU and the settings that a worker runs on, as a report records them."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from opcfg.backend import identity, probes
from opcfg.graph.threads import chosen
from opcfg.runner.worker import Worker


def environment_of(worker: Worker) -> dict[str, Any]:
    """`overridden` holds the user's own values for the settings that a worker has otherwise."""
    found = worker.value_of(_described)
    overridden = dict(sorted(identity.settings().items() - found["settings"].items()))
    return {**found, "overridden": overridden, **asdict(chosen()), "opcfg": version("opcfg")}


def _described() -> dict[str, Any]:
    return {**probes.environment(), **identity.identity()}
