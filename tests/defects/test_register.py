import json
from collections import defaultdict
from pathlib import Path

import pytest
from support import RELEASE, cli, python

from opcfg.catalog import builtin, families
from opcfg.defects.effects import Garbage
from opcfg.defects.record import ANY_OPERATOR
from opcfg.defects.register import BY_FAMILY, BY_NAME, REGISTER
from opcfg.defects.text import counts_text, markdown_tables
from opcfg.runner.verdicts import Judge
from opcfg.spec.operators import canonical, canonical_names


@pytest.mark.parametrize("defect", REGISTER, ids=lambda defect: defect.name)
def test_the_reproduction_shows_the_defect_on_its_builds_alone(worker, defect):
    is_present = Judge([]).is_present(worker, defect)
    if RELEASE not in defect.builds:
        assert not is_present
    else:
        assert is_present or defect.cpu


def test_names_are_unique_and_every_released_one_resolves():
    assert len(BY_NAME) == sum(1 + len(defect.aliases) for defect in REGISTER)
    released = Path(__file__).with_name("released_names.txt").read_text().split()
    assert [name for name in released if name not in BY_NAME] == []


def test_records_name_real_operators_and_have_a_cure_where_they_need_one():
    named = {name for defect in REGISTER for name in defect.operators.split()}
    entries = map(builtin()._entry, builtin().names())
    calls = {entry.facts.operator for entry in entries if entry.facts.front}
    assert named - {ANY_OPERATOR, *canonical_names().values(), *calls} == set()
    vague = [d for d in REGISTER if any(isinstance(effect, Garbage) for effect in d.effects)]
    assert [defect.name for defect in vague if not defect.cure] == []


def test_records_are_filed_by_the_family_of_their_first_operator():
    homes = defaultdict(set)
    for name, family in families().items():
        for part in builtin()._entry(name).nodes.values():
            homes[canonical(part.facts.operator)].add(family)
    for family, defects in BY_FAMILY.items():
        is_of_any_operator = family in ("graphs", "autograd", "partitions", "threads")
        for defect in () if is_of_any_operator else defects:
            passes = {"fusions", "fused_kernels", "attention_fusions"}
            passes = {"quantizer", "quantized_layers"} if defect.int8 else passes
            is_of_a_pass = defect.int8 or defect.fused
            due = passes if is_of_a_pass else homes[defect.operators.split()[0]]
            assert family in due, defect.name


def test_a_printed_reproduction_stands_alone():
    script = cli("defects", "selu-gradient").stdout
    assert "opcfg" not in script
    assert "AssertionError" in python("-c", script).stderr


def test_an_old_name_prints_the_record_that_took_it_over():
    script = cli("defects", "log-sigmoid-operator-underflow").stdout
    assert script.startswith("# log-sigmoid-underflow (")


def test_the_list_leads_with_the_serious_and_is_written_as_json(tmp_path):
    ran = cli("defects", "LeakyReLU", "--json", tmp_path / "d.json")
    listed = json.loads((tmp_path / "d.json").read_text())["defects"]
    assert (listed[0]["name"], listed[-1]["severity"]) == ("selu-gradient", "precision")
    assert {"name", "operators", "severity", "summary", "workaround"} <= set(listed[0])
    assert ran.stdout.startswith("selu-gradient (serious")
    only = cli("defects", "LeakyReLU", "--severity", "precision").stdout
    assert "leaky-relu-in-float32" in only
    assert "selu-gradient" not in only
    assert "did you mean 'serious'" in cli("defects", "--severity", "serius").stderr


def test_the_docs_are_current():
    root = Path(__file__).parents[2]
    page = (root / "docs" / "defects.md").read_text()
    assert markdown_tables(REGISTER) in page, "run tools/write_defects_page.py"
    readme = " ".join((root / "README.md").read_text().split())
    assert f"[{len(REGISTER)} defects](docs/defects.md): {counts_text(REGISTER)}" in readme
