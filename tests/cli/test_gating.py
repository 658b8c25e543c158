"""docs/gate.md, and runs that are killed."""

import json
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from opcfg import OpcfgError, Report
from opcfg.report.journal import Journal

PAGE = Path(__file__).parents[2] / "docs/gate.md"


def test_the_page_from_first_baseline_to_guarded_fix(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = re.findall(
        r"```console\n\$ (.*?)\n(.*?)\$ echo \$\?\n(\d)", PAGE.read_text(), re.DOTALL
    )
    assert len(steps) == 3
    for line, shown, status in steps:
        settings, _, words = line.partition("opcfg ")
        with monkeypatch.context() as patch:
            for setting in settings.split():
                patch.setenv(*setting.split("="))
            ran = command(*shlex.split(words), "--workers", 1)
        assert ran.returncode == int(status), ran.stdout
        for expected in shown.splitlines():
            assert expected.removesuffix("...") in ran.stdout


# The second entry's reference waits for as long as the file `hold` exists. Its case is native,
# and so in another batch.
ENTRIES = """
import os, time
import numpy as np
from opcfg import Op

def wrong(data):
    open("wrong ran", "w").close()
    return np.exp(data) + 1

def held(data):
    open("reached", "w").close()
    while os.path.exists("hold"):
        time.sleep(0.01)
    return data

first = Op("wrong", based_on="exp", reference=wrong)
second = Op("held", based_on="_copy", reference=held)
"""
RUN = ["run", "wrong/matrix", "held/matrix/native", "--config", "c.py", "--check", "forward"]
RUN += ["--workers", "1", "--json", "r.json", "--resume"]


def ended_by(number):
    Path("reached").unlink(missing_ok=True)
    with subprocess.Popen(
        [sys.executable, "-m", "opcfg", *RUN],
        stdout=subprocess.PIPE,
        # Under nohup, children ignore SIGHUP too.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as run:
        while not (Path("reached").exists() and "wrong/" in Path("r.json.partial").read_text()):
            assert run.poll() is None
            time.sleep(0.05)
        run.send_signal(number)
        return run.communicate()[0].decode(), run.returncode


def test_a_run_is_finished_after_sighup_and_sigkill(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c.py").write_text(ENTRIES)
    Path("hold").touch()
    printed, status = ended_by(signal.SIGHUP)
    assert (status, Report.load("r.json").gap) == (
        130,
        "it was interrupted and it lacks 1 of its 2 results",
    )
    assert "--resume` finishes the run" in printed
    (failed,) = Report.load("r.json").results
    Path("wrong ran").unlink()
    assert ended_by(signal.SIGKILL)[1] == -signal.SIGKILL
    Path("hold").unlink()
    with open("r.json.partial", "a") as journal:
        journal.write('{"id": "held/matrix", "check": "forw')

    assert "that run had other known" in command(*RUN, "--no-known").stderr
    Path("c.py").write_text(ENTRIES + "# changed")
    assert "other config contents" in command(*RUN).stderr
    Path("c.py").write_text(ENTRIES)

    assert command(*RUN).returncode == 1
    report = Report.load("r.json")
    assert (report.results[0], report.summary(), report.gap) == (failed, "1 passed, 1 failed", "")
    assert not Path("wrong ran").exists()
    assert not Path("r.json.partial").exists()


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"checksum": "b"}, {"threads": 2}, {"settings": {"MXNET_X": "1"}}]
)
def test_a_run_is_not_resumed_on_anything_else(tmp_path, change):
    selection = {"digest": "d", "shard": [1, 1], "timeout": 30}
    environment = {"seed": 0, "checksum": "a", "threads": 1, "settings": {}}
    Journal(tmp_path / "r.json", selection).record(environment, [])
    journal = Journal(tmp_path / "r.json", selection)
    journal.resume()
    with pytest.raises(OpcfgError, match=r"cannot resume .*: Before, "):
        journal.record(environment | change, [])
    assert json.loads(journal.path.read_text())["environment"] == environment
