import re
from pathlib import Path

import pytest
from support import cli, python

import opcfg

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_every_public_name_loads_and_is_documented():
    text = " ".join(page.read_text() for page in PAGES)
    assert all(getattr(opcfg, name) is not None for name in opcfg.__all__)
    assert [name for name in opcfg.__all__ if not re.search(rf"\b{name}\b", text)] == []


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_the_examples_on_a_page_run(page, tmp_path):
    examples = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    (tmp_path / "test_examples.py").write_text(examples)
    runner = ["-m", "pytest"] if "def test_" in examples else []
    ran = python(*runner, "test_examples.py", cwd=tmp_path)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_example_config_runs(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/configs.md").read_text(), re.DOTALL)
    (tmp_path / "example.yaml").write_text("".join(examples))
    ran = cli("run", "--config", tmp_path / "example.yaml", "--check", "forward")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "passed" in ran.stdout


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / (target or page.name)).read_text()
            titles = [title.lower().replace(" ", "-") for title in re.findall(r"#+ (.*)", text)]
            assert not anchor or anchor in titles, (page.name, target, anchor)
