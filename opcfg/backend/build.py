"""What the installed MXNet offers, found by asking it and not from its version.

Nothing here runs an operator, so any process may ask. `probes` has what takes a kernel to tell.
"""

import importlib
import importlib.util
import os
import re
from functools import cache, cached_property
from types import ModuleType

from opcfg.backend.loader import load_mxnet, major_version


class Build:
    """`release`, 1 or 2, is declared and not probed: what some operators mean follows it."""

    def __init__(self) -> None:
        self._mx = load_mxnet()
        self.version: str = self._mx.__version__
        self.release = major_version()
        self._settings = dict(os.environ)  # A worker asks before it applies a batch's own.

    @cached_property
    def features(self) -> frozenset[str]:
        """What it was compiled with, as `mx.runtime` has it. ONEDNN stands for MKLDNN too."""
        names = (feature.name for feature in self._mx.runtime.feature_list() if feature.enabled)
        return frozenset("ONEDNN" if name == "MKLDNN" else name for name in names)

    @cached_property
    def onednn_name(self) -> str:
        """What it calls oneDNN in the names of backends and environment variables."""
        names = {feature.name for feature in self._mx.runtime.feature_list()}
        return "MKLDNN" if "MKLDNN" in names else "ONEDNN"

    @cached_property
    def why_no_onednn(self) -> str:
        """Empty if the user has oneDNN, even where opcfg switches it off for one case."""
        if "ONEDNN" not in self.features:
            return f"MXNet {self.version} was built without oneDNN"
        switch = f"MXNET_{self.onednn_name}_ENABLED"
        value = self._settings.get(switch, "")
        is_off = value.strip().lower() in ("0", "false")
        return f"oneDNN is switched off by {switch}={value}" if is_off else ""

    @property
    def fusion_switches(self) -> list[str]:
        """The user's settings that turn single fusions off."""
        switch = re.compile(rf"MXNET_DISABLE_{self.onednn_name}_\w+=(?!0$|$).*")
        return sorted(filter(switch.fullmatch, map("=".join, self._settings.items())))

    def has_backend(self, name: str) -> bool:
        """`optimize_for` silently does nothing for an unknown one."""
        try:
            self._mx.sym.var("probe").get_backend_symbol(name)
        except self._mx.MXNetError:
            return False
        return True

    @property
    def optimizes_in_stages(self) -> bool:
        """Whether `optimize_for` can run a backend of several passes, as oneDNN's are.

        Before 1.9 each pass gets the index of the graph as it was before the first, so it raises
        or fuses nothing. A probe would also hide that fault in a later build that has it anew.
        """
        return not self.is_before(1, 9, 0)

    def is_before(self, *version: int) -> bool:
        """For what was added to MXNet over time, where a probe could not tell new from lost."""
        return tuple(map(int, re.findall(r"\d+", self.version)[:3])) < version

    @property
    def has_classic_executor(self) -> bool:
        """Whether `bind` is an engine of its own, and not a wrapper of what blocks run on."""
        return hasattr(self._mx.sym.Symbol, "bind")

    @property
    def json_reader(self) -> str:
        """The function of `mx.sym` that reads a symbol from text."""
        return "fromjson" if hasattr(self._mx.sym, "fromjson") else "load_json"

    @property
    def quantization(self) -> ModuleType:
        return importlib.import_module("mxnet.contrib.quantization")

    @property
    def has_calibration_collectors(self) -> bool:
        """Whether the quantizer's collectors finish their own work, in `post_collect`."""
        return hasattr(self.quantization, "CalibrationCollector")

    def amp_lists(self, dtype: str) -> ModuleType:
        package = "mxnet.amp" if importlib.util.find_spec("mxnet.amp") else "mxnet.contrib.amp"
        return importlib.import_module(
            f"{package}.lists.symbol_{'bf16' if dtype == 'bfloat16' else 'fp16'}"
        )


@cache
def installed() -> Build:
    return Build()
