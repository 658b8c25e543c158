import json
from dataclasses import replace
from pathlib import Path

import pytest
from support import cli

from opcfg import OpcfgError, Report, Status
from opcfg.report.comparison import changes, merged

SAMPLE = Path(__file__).with_name("report_format_1.json")
STORED = Report.load(SAMPLE)


def test_the_stored_report_opens_whole(tmp_path):
    STORED.save(tmp_path / "r.json")
    saved = json.loads((tmp_path / "r.json").read_text())
    for finding in (finding for result in saved["results"] for finding in result["findings"]):
        assert (finding.pop("fingerprint"), finding.pop("defects")) == ("", [])
    assert saved == json.loads(SAMPLE.read_text())


@pytest.mark.parametrize(
    ("place", "change", "kinds"),
    [
        (0, {"error_ratio": 0.1}, []),
        (0, {"error_ratio": 0.9}, ["drifted"]),
        (0, {"status": Status.UNSUPPORTED}, ["broke"]),
        (0, {"status": Status.KNOWN}, ["broke"]),
        (1, {"status": Status.CRASHED}, ["broke"]),
        (1, {"status": Status.PASSED}, ["fixed"]),
        (1, {"id": "other"}, ["removed", "added"]),
    ],
)
def test_kinds_of_change(place, change, kinds):
    results = list(STORED.results)
    results[place] = replace(results[place], **change)
    found = changes(STORED, replace(STORED, results=tuple(results)))
    assert [kind for kind in found if found[kind]] == kinds


def test_diff_exits_with_1_only_if_something_broke(tmp_path):
    (tmp_path / "b.json").write_text(SAMPLE.read_text().replace('"passed"', '"failed"'))
    broke, fixed = (
        cli("diff", SAMPLE, tmp_path / "b.json"),
        cli("diff", tmp_path / "b.json", SAMPLE),
    )
    assert (broke.returncode, fixed.returncode) == (1, 0)
    assert "BROKE exp/matrix (forward)" in broke.stdout
    assert "FIXED exp/matrix (forward)" in fixed.stdout


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 9, "results": []}', '{"format": 1, "results": [1]}']
)
def test_a_damaged_report_is_named(tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(OpcfgError, match=r"r\.json: "):
        Report.load(tmp_path / "r.json")


def test_one_shard_twice_does_not_merge():
    with pytest.raises(OpcfgError, match="also in an earlier report"):
        merged({Path("a"): STORED, Path("b"): STORED})


def test_merged_shards_equal_one_run(tmp_path):
    def results(name, *command):
        cli(*command, "--json", tmp_path / name)
        return {(r.id, r.check): r for r in Report.load(tmp_path / name).results}

    run = ["run", "clip", "exp", "--dtype", "float32", "--check", "gradient", "--workers", 1]
    parts = [results(f"{n}.json", *run, "--shard", f"{n}/2") for n in (1, 2)]
    assert all(parts)
    assert results("all.json", "merge", tmp_path / "1.json", tmp_path / "2.json") == results(
        "one.json", *run
    )
