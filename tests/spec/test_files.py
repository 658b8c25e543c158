import os
import resource
import signal

import pytest

from opcfg import OpcfgError
from opcfg.spec.files import read_json, require_writable, write_text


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


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_that_is_replaced_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "report.json").touch()
    path.chmod(mode)
    write_text(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_a_writable_file_in_a_read_only_folder_is_refused_before_the_work(tmp_path):
    (folder := tmp_path / "read-only").mkdir()
    (path := folder / "report.json").touch()
    folder.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Nothing is read-only for root.
    try:
        with pytest.raises(OpcfgError, match=r"cannot write .*ermission denied"):
            require_writable(path)
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("content", [b"\x12\x01\0\0\0\0\0\0\xac\xfa\x93\xf9", b"\x93NUMPY", b"PK"])
def test_a_binary_file_is_not_taken_for_json(tmp_path, content):
    (tmp_path / "m.params").write_bytes(content)
    with pytest.raises(OpcfgError, match=r"m\.params: it is .*not a symbol") as refusal:
        read_json(tmp_path / "m.params", "symbol", "nodes", 100)
    assert "codec" not in str(refusal.value)
