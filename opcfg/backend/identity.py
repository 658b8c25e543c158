"""What tells one build and its settings from another that has the same version."""

import mmap
import os
import zlib
from collections.abc import Mapping
from typing import Any

from opcfg.backend.build import installed
from opcfg.backend.loader import load_mxnet

_PREFIXES = ("MXNET_", "DNNL_", "ONEDNN_", "MKLDNN_", "OMP_", "GOMP_", "KMP_", "OPENBLAS_")


def settings() -> dict[str, str]:
    """The variables of this process that MXNet or one of its libraries may read."""
    return {name: value for name, value in sorted(os.environ.items()) if name.startswith(_PREFIXES)}


def identity() -> Mapping[str, Any]:
    library = load_mxnet().base._LIB._name
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        checksum = f"{zlib.crc32(content):08x}"
    return {
        "library": library,
        "checksum": checksum,
        "features": sorted(installed().features),
        "settings": settings(),
    }
