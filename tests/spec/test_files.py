import resource
import signal

import pytest

from opcfg import OpcfgError
from opcfg.spec.files import write_text


def test_a_write_that_fails_half_way_leaves_the_old_file(tmp_path):
    path = tmp_path / "report.json"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OpcfgError, match="cannot write"):
            write_text(path, "new" * 2**20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
