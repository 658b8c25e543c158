"""Rewrites the tables in docs/defects.md from the register."""

from pathlib import Path

from opcfg.defects.register import REGISTER
from opcfg.defects.text import markdown_tables

PAGE = Path(__file__).parent.parent / "docs" / "defects.md"

if __name__ == "__main__":
    introduction, _, _ = PAGE.read_text("utf-8").partition("## Serious\n")
    PAGE.write_text(introduction + markdown_tables(REGISTER), "utf-8")
