import json
import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest
from support import cli, python

STORED = Path(__file__).parents[1] / "report/report_format_1.json"
WRONG = """
import numpy as np
from opcfg import Op
wrong = Op("wrong", based_on="exp", reference=lambda data: np.exp(data) + 1)
"""


def test_listing_and_showing_import_no_mxnet():
    for args in (["list", "Convolution"], ["show", "Deconvolution"], ["--help"]):
        ran = python("-X", "importtime", "-m", "opcfg", *args)
        assert ran.returncode == 0
        assert " mxnet" not in ran.stderr


def test_show_tells_where_arguments_come_from(command):
    shown = command("show", "Pooling.avg/global").stdout
    assert "based on: Pooling.sum <- Pooling" in shown
    assert "pool_type = 'avg'  [from Pooling.avg]" in shown
    assert "global_pool = True  [from Pooling]" in shown


def test_show_tells_whether_a_reference_is_traced(command):
    assert "softmax: traced" in command("show", "softmax/last").stdout
    assert "_linalg_inverse: probed" in command("show", "_linalg_inverse").stdout


def test_show_prints_a_pattern_before_and_after():
    before, after = cli("show", "conv+clip").stdout.split("before (")[1].split("after (")
    assert "clip = clip(conv" in before
    assert "with_act=true)  # holds Convolution, clip" in after


def test_the_report_follows_the_contract(tmp_path):
    path = tmp_path / "a report é.json"
    assert cli("run", "Convolution/image/num_filter=17", "--json", path).returncode == 0
    report = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert report["format"] == 1
    assert {"mxnet", "numpy", "isa", "seed"} <= set(report["environment"])
    result = report["results"][0]
    assert 0 < result.pop("error_ratio") < 1
    assert result["args"]["kernel"] == [3, 2]
    assert [result[key] for key in ("id", "check", "status", "ops", "dtype", "message")] == [
        *("Convolution/image/num_filter=17", "forward", "passed", ["Convolution"], "float32", "")
    ]


def test_a_failure_shows_the_worst_element_and_a_command_that_reruns_it(tmp_path):
    config = tmp_path / "my entries.py"
    config.write_text(WRONG)
    ran = cli("run", "wrong/matrix", "--check", "forward", "--config", config, "--seed", 5)
    assert ran.returncode == 1
    _, detail, rerun, *_ = ran.stdout.splitlines()
    assert all(word in detail for word in ("output[", "expected", "got", "allowed error"))
    again = cli(*shlex.split(rerun.removeprefix("  rerun: opcfg ")))
    assert (again.returncode, again.stdout) == (1, ran.stdout)


def test_defects_lists_those_of_an_operator_as_the_contract_says(command, tmp_path):
    ran = command("defects", "clip", "--workers", 1, "--json", tmp_path / "d.json")
    assert "\nclip-ignores-add (edge" in "\n" + ran.stdout
    listed = json.loads((tmp_path / "d.json").read_text())["defects"]
    (found,) = (defect for defect in listed if defect["name"] == "clip-ignores-add")
    assert (found["severity"], "clip" in found["operators"]) == ("edge", True)
    assert {type(defect[key]) for defect in listed for key in ("summary", "workaround")} == {str}


def test_a_mistake_in_a_config_is_told_once_and_costs_no_result(command, tmp_path):
    (tmp_path / "c.yaml").write_text("entries:\n a:\n  based_on: Pooling\n  args: {padd: 1}")
    select = ["a/line", "dot/plain", "--workers", 1]
    ran = command("run", *select, "--config", tmp_path / "c.yaml", "--json", tmp_path / "r.json")
    assert (ran.returncode, ran.stderr.count("c.yaml:4: "), "FAILED" in ran.stdout) == (2, 1, False)
    assert '"passed"' in (tmp_path / "r.json").read_text()
    assert "c.yaml:4: " in command("repro", "a/line", "--config", tmp_path / "c.yaml").stderr


def test_the_version(command):
    assert command("--version").stdout == f"opcfg {version('opcfg')}\n"


def test_an_output_that_fails_costs_no_other(command, tmp_path):
    ran = command("merge", STORED, "--json", "/dev/full", "--html", tmp_path / "r.html")
    assert (ran.returncode, "No space left" in ran.stderr) == (2, True)
    assert "1 passed" in ran.stdout
    assert "1 passed" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(("ending", "status"), [("| true", 0), (">/dev/full", 2)])
def test_standard_output_may_be_closed_or_full(tmp_path, ending, status):
    words = [sys.executable, "-m", "opcfg", "diff", str(STORED), str(STORED), "--json", "d.json"]
    line = ["bash", "-o", "pipefail", "-c", f"{shlex.join(words)} {ending}"]
    ran = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, "Traceback" in ran.stderr) == (status, False)
    assert json.loads((tmp_path / "d.json").read_text())["broke"] == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "Convolutoin"], "did you mean 'Convolution'"),
        (["list", "nothing*"], "matches no case"),
        (["show", "dot/plian"], "did you mean 'dot/plain'"),
        (["run", "dot", "--check", "foward"], "did you mean 'forward'"),
        (["run", "dot", "--check", "fusion"], "no selected case has the check fusion"),
        (["run", "dot", "--dtype", "float"], "unknown dtype"),
        (["run", "dot", "--workers", "0"], "--workers"),
        (["run", "dot", "--timeout", "nan"], "timeout"),
        (["run", "dot", "--json", "no/folder/r.json"], "there is no folder"),
        (["run", "--config", "missing.py"], "missing.py: no such file"),
        (["run", "dot", "--resume"], "--resume needs the --json FILE"),
        (["run", "dot", "--expect-fixed", "selu-gradeint"], "did you mean 'selu-gradient'"),
        (["run", "dot", "--baseline", "missing.json"], "missing.json: No such file"),
        (["run", "dot", "--baseline", "b.json", "--json", "b.json"], "it is an input"),
        (["repro", "dot/plain"], "has no failure to reproduce"),
        (["repro", "dot"], "is not the id of one case"),
        (["defects", "selu-gradeint"], "did you mean 'selu-gradient'"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(command, args, message):
    ran = command(*args)
    assert ran.returncode == 2
    assert message in ran.stderr
    assert "Traceback" not in ran.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = (", "c.py:1: '(' was never closed"),
        ("import opcfg\nopcfg.normal(-1)", "c.py:2: a shape holds"),
        ("x = 1", "no variable holds an Op"),
        ("from opcfg import Op\nx = Op('exp')", "c.py:2: entry 'exp': declared twice"),
    ],
)
def test_a_bad_config_is_named_with_its_line(command, tmp_path, text, message):
    (tmp_path / "c.py").write_text(text)
    ran = command("list", "--config", tmp_path / "c.py")
    assert ran.returncode == 2
    assert message in ran.stderr


def test_a_config_with_a_bom_and_crlf(tmp_path):
    (tmp_path / "c.py").write_text(WRONG, encoding="utf-8-sig", newline="\r\n")
    assert cli("list", "wrong", "--config", tmp_path / "c.py").stdout.startswith("wrong/matrix\n")


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "opcfg", "run", "dot/plain", "--check", "forward"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        drawn = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                drawn += chunk
    os.close(ours)
    assert b"1/1" in drawn
