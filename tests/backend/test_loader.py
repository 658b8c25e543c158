import sysconfig
from pathlib import Path

from support import cli, python


def test_without_mxnet_listing_works_and_running_says_what_to_install(tmp_path):
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith("mxnet"):
            (tmp_path / package.name).symlink_to(package)
    start = f"import site; site.addsitedir({str(tmp_path)!r}); from opcfg.cli import main; main()"
    only_these = ("-S", "-c", start)
    assert python(*only_these, "list", "_copy").stdout.startswith("_copy/matrix\n")
    # Workers load `site`, but then take their parent's import path.
    ran = python(*only_these, "run", "_copy/matrix")
    assert ran.returncode == 2
    assert ran.stderr.startswith("opcfg: MXNet is not installed. Run `pip install mxnet==")


def test_a_library_that_does_not_load_is_explained(tmp_path):
    (tmp_path / "libgomp.so.1").write_text("not a library")
    ran = cli("run", "_copy/matrix", LD_LIBRARY_PATH=str(tmp_path))
    assert ran.returncode == 2
    assert "apt install libgomp1" in ran.stderr
    assert "Traceback" not in ran.stderr
