import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support import cli

HANGS = """
from pathlib import Path
from opcfg import Op, constant

def reference():
    Path(__file__).with_suffix(".started").touch()
    return 0

args = {"alpha": constant([-1]), "beta": constant([1])}
hang = Op("hang", operator="_sample_gamma", args=args, reference=reference)
"""


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


def processes_marked(mark):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [environment] * (mark.encode() in environment.read_bytes())
    return found


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_parent(tmp_path, monkeypatch, ending):
    config, report = tmp_path / "hangs.py", tmp_path / "report.json"
    config.write_text(HANGS)
    select = ["_copy/matrix", "hang/base", "--check", "inference", "--workers", "1"]
    command = [sys.executable, "-m", "opcfg", "run", *select, "--config", config, "--json", report]
    monkeypatch.setenv("OPCFG_TEST_MARK", str(tmp_path))
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        wait_until(config.with_suffix(".started").exists)
        assert len(processes_marked(f"MARK={tmp_path}")) == 3
        parent.send_signal(ending)
        output, _ = parent.communicate()
    wait_until(lambda: not processes_marked(f"MARK={tmp_path}"))
    if ending != signal.SIGKILL:
        assert parent.returncode == 130
        assert "Interrupted" in output
        results = json.loads(report.read_text())["results"]
        assert [(r["id"], r["status"]) for r in results] == [("_copy/matrix", "passed")]


def test_results_do_not_depend_on_hash_seed_order_or_workers(tmp_path):
    def results(*args, **env):
        cli("run", *args, "--dtype", "float32", "--json", tmp_path / "r.json", **env)
        return json.loads((tmp_path / "r.json").read_text())["results"]

    one = results("Flatten/*", "dot/t*", "fc+exp/base*", "--workers", 1, PYTHONHASHSEED="1")
    assert len({result["id"].split("/")[0] for result in one}) >= 3
    assert one == results("fc+exp/base*", "dot/t*", "Flatten/*", "--workers", 3, PYTHONHASHSEED="2")
    alone = results("dot/tensors")
    assert alone == [result for result in one if result["id"] == "dot/tensors"]
    assert alone != results("dot/tensors", "--seed", 1)
