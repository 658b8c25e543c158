from pathlib import Path

import pytest
from support import RELEASE, cli, python

from opcfg.defects import REGISTER
from opcfg.defects.text import markdown_table
from opcfg.runner.verdicts import Judge
from opcfg.spec.operators import canonical_names


@pytest.mark.parametrize("defect", REGISTER, ids=lambda defect: defect.name)
def test_the_reproduction_shows_the_defect_on_its_builds_alone(worker, defect):
    is_present = Judge([]).is_present(worker, defect)
    if RELEASE not in defect.builds:
        assert not is_present
    else:
        assert is_present or defect.cpu


def test_records_are_well_formed():
    assert len({defect.name for defect in REGISTER}) == len(REGISTER)
    named = {name for defect in REGISTER for name in defect.operators.split()}
    assert named <= set(canonical_names().values())


def test_a_printed_reproduction_stands_alone():
    script = cli("defects", "selu-gradient").stdout
    assert "opcfg" not in script
    assert "AssertionError" in python("-c", script).stderr


def test_the_docs_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "defects.md"
    assert markdown_table(REGISTER) in page.read_text(), "run tools/write_defects_page.py"
