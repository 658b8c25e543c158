import csv
import json

from support import cli

import opcfg


def swept(case_id, **options):
    return opcfg.sweep([opcfg.builtin().case(case_id)], **options)


def test_clipping_an_outlier_beats_spending_the_range_on_it():
    options = {"calibrators": ["minmax", "entropy"], "distributions": ["outliers"]}
    minmax, entropy, in_float = swept("Pooling/image", **options)
    assert entropy.sqnr_db > minmax.sqnr_db + 10
    assert (minmax.is_best, entropy.is_best, in_float.is_best) == (False, True, False)
    assert minmax.clipped_share == 0


def test_drifting_data_is_clipped_unless_ranges_are_dynamic():
    options = {"calibrators": ["minmax", "mxnet-none"], "distributions": ["drifting"]}
    static, dynamic, _ = swept("Pooling/image", **options)
    assert static.clipped_share > 0.05
    assert dynamic.is_best


def test_each_mantissa_bit_is_worth_6_db():
    rows = swept("dot/plain", calibrators=[], distributions=["normal"], mantissa_bits=[10, 5])
    assert 27 < rows[0].sqnr_db - rows[1].sqnr_db < 33


def test_crashes_and_float32_graphs_are_shown_as_such_in_every_format(tmp_path):
    files = ["--json", tmp_path / "s.json", "--csv", tmp_path / "s.csv"]
    ran = cli(
        "sweep",
        "FullyConnected",
        "dot",
        "--calibrator",
        "mxnet-none",
        "--distribution",
        "normal",
        *files,
    )
    rows = json.loads((tmp_path / "s.json").read_text())["rows"]
    assert [row["status"] for row in rows] == ["ok", "crashed", "ok", "float32", "ok"]
    with (tmp_path / "s.csv").open(newline="") as file:
        assert [row["status"] for row in csv.DictReader(file)] == [row["status"] for row in rows]
    assert "crashed: killed by SIG" in ran.stdout
    assert "* int8 mxnet-none tensor-wise" in ran.stdout


def test_the_finished_rows_outlive_the_budget_and_a_full_disk(command, tmp_path):
    files = ["--json=/dev/full", "--csv", tmp_path / "s.csv"]
    ran = command("sweep", "FullyConnected", "--minutes=0", "--workers=1", *files)
    assert (ran.returncode, "No space left" in ran.stderr) == (2, True)
    assert all(told in ran.stdout for told in ("FullyConnected", "The time ran out"))
    assert len((tmp_path / "s.csv").read_text().splitlines()) == 2
