"""The pages, in a real browser."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from support import cli

from opcfg import Report, Status
from opcfg.report.html import page

STORED = Report.load(Path(__file__).with_name("report_format_1.json"))
MARKUP = "</script><script>document.body.remove()</script><b id=injected>"


def rendered(path, fragment=""):
    """The page after its script has run, without the data that it embeds."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs chromium or google-chrome on PATH")
    quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    quiet += ["--disable-component-update", "--disable-sync", f"--user-data-dir={path}.profile"]
    quiet += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, "--headless", *quiet, "--dump-dom", f"{path.as_uri()}#{fragment}"]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    return re.sub(r"<script.*?</script>", "", dom, flags=re.DOTALL)


def run_page(tmp_path, results):
    content = replace(STORED, results=tuple(results))._content()
    (tmp_path / "r.html").write_text(page("run", {**content, "rerun_options": ["--seed", "3"]}))
    return tmp_path / "r.html"


def test_a_large_run_is_filtered_and_shows_few_rows(tmp_path):
    path = run_page(
        tmp_path, (replace(STORED.results[n % 2], id=f"case{n}") for n in range(50_000))
    )
    dom = rendered(path, "known gradient")
    assert "<h1>Nothing unexpected</h1>" in dom
    assert "25000 of 50000 results" in dom
    assert dom.count('<td class="known">') == 200


def test_a_failure_has_its_rerun_command_and_its_text_stays_text(tmp_path):
    dom = rendered(
        run_page(tmp_path, [replace(STORED.results[0], status=Status.FAILED, message=MARKUP)])
    )
    assert "<h1>1 of 1 results are unexpected</h1>" in dom
    assert "opcfg run exp/matrix --check forward --seed 3" in dom
    assert dom.count("&lt;b id=injected&gt;") == 2
    assert "<b id" not in dom


def test_a_sweep_is_a_heat_map(tmp_path):
    few = ["--distribution", "normal", "--distribution", "outliers", "--calibrator", "mse"]
    cli("sweep", "Convolution", *few, "--html", tmp_path / "s.html")
    dom = rendered(tmp_path / "s.html")
    assert dom.count("number heat") == 4
    assert dom.count("★") == 2
    assert "http" not in dom.replace("http-equiv", "")
