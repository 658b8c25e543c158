import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from opcfg import OpcfgError, Report, Status
from opcfg.report.comparison import changes, diff_lines, merged
from opcfg.report.terminal import summary_lines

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


def test_diff_exits_with_1_only_if_something_broke(command, tmp_path):
    (tmp_path / "b.json").write_text(SAMPLE.read_text().replace('"passed"', '"failed"'))
    broke, fixed = (
        command("diff", SAMPLE, tmp_path / "b.json"),
        command("diff", tmp_path / "b.json", SAMPLE),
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


def test_merged_shards_equal_one_run(command, tmp_path):
    def results(name, *words):
        command(*words, "--json", tmp_path / name)
        return {(r.id, r.check): r for r in Report.load(tmp_path / name).results}

    run = ["run", "clip", "exp", "--dtype", "float32", "--check", "gradient", "--workers", 1]
    run += ["--no-known", "--seed", 2]
    parts = [results(f"{n}.json", *run, "--shard", f"{n}/2") for n in (1, 2)]
    assert all(parts)
    assert results("all.json", "merge", tmp_path / "1.json", tmp_path / "2.json") == results(
        "one.json", *run
    )
    again = command("merge", tmp_path / "1.json", tmp_path / "2.json")
    assert (again.returncode, "--seed 2 --no-known\n" in again.stdout) == (1, True)
    alone = command("merge", tmp_path / "2.json")
    assert (alone.returncode, "missing shard 1/2" in alone.stderr) == (2, True)


def shard(index, digest="d", options=(), **environment):
    selection = {"shard": [index, 2], "digest": digest, "planned": 1}
    results = STORED.results[index - 1 : index]
    return Report(STORED.environment | environment, results, False, selection, options)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (shard(2, digest="other", checksum="a"), "missing shard 2/2. The other reports have other"),
        (shard(2, checksum="b"), "differ in checksum"),
        (shard(2, checksum="a", seed=1), "differ in seed"),
    ],
)
def test_shards_of_different_runs_do_not_merge(second, message):
    with pytest.raises(OpcfgError, match=message):
        merged({Path("1"): shard(1, checksum="a"), Path("2"): second})


def test_a_merge_keeps_configs_and_is_as_unfinished_as_its_shards():
    first = shard(1, options=("--config", "a.yaml", "--no-known"))
    second = shard(2, options=("--config", "a.yaml", "--config", "b.py"))
    whole = merged({Path("1"): first, Path("2"): second})
    assert whole.rerun_options == ("--config", "a.yaml", "--no-known", "--config", "b.py")
    assert not whole.gap
    assert merged({Path("1"): first, Path("2"): replace(second, results=())}).interrupted


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, 0),
        ({"interrupted": True}, 1),
        ({"results": STORED.results[:1]}, 1),
        ({"results": (*STORED.results, replace(STORED.results[0], id="new"))}, 0),
        (
            {
                "results": (
                    *STORED.results,
                    replace(STORED.results[0], id="new", status=Status.FAILED),
                )
            },
            1,
        ),
    ],
)
def test_diff_is_green_only_for_a_whole_run(command, tmp_path, change, status):
    replace(STORED, **change).save(tmp_path / "after.json")
    assert command("diff", SAMPLE, tmp_path / "after.json").returncode == status


def test_a_report_with_nan_merges_into_strict_json(command, tmp_path):
    text = SAMPLE.read_text().replace("0.05", "NaN").replace('"axis": 1', '"axis": -Infinity')
    (tmp_path / "r.json").write_text(text)
    outputs = ["--json", tmp_path / "m.json", "--html", tmp_path / "m.html"]
    assert command("merge", tmp_path / "r.json", *outputs).returncode == 0
    first, second = json.loads((tmp_path / "m.json").read_text(), parse_constant=pytest.fail)[
        "results"
    ]
    assert (first["error_ratio"], second["args"]["axis"]) == (None, None)


def damaged(value):
    """`value` with one of its parts, at any depth, of another type."""
    yield from (None, 1, "x", [1], {"x": 1})
    if isinstance(value, dict):
        yield from ({**value, key: other} for key in value for other in damaged(value[key]))
    elif isinstance(value, list) and value:
        yield from ([*value[:-1], other] for other in damaged(value[-1]))


def test_no_damage_to_a_report_gives_a_traceback(tmp_path):
    observed = {"ran_before": ["a"], "known_failures": {"k": True}, "not_fixed": ["k"], "why": "w"}
    failed = replace(STORED.results[1], status=Status.FAILED, observed=observed)
    whole = replace(
        shard(1, "d", ("--seed", "1"), settings={"A": "1"}, features=["F"]), results=(failed,)
    )
    replace(whole, selection={**whole.selection, "shard": [1, 1]}).save(path := tmp_path / "r.json")
    for content in damaged(json.loads(path.read_text())):
        path.write_text(json.dumps(content))
        with suppress(OpcfgError):
            report = merged({path: Report.load(path)})
            assert list(summary_lines(report))
            assert list(diff_lines(whole, report, changes(whole, report)))
            assert list(diff_lines(report, whole, changes(report, whole)))
