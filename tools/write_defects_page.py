"""Rewrites the table in docs/defects.md from the register."""

from pathlib import Path

from opcfg.defects import REGISTER
from opcfg.defects.text import markdown_table

PAGE = Path(__file__).parent.parent / "docs" / "defects.md"
HEADING = "## The register\n"

if __name__ == "__main__":
    introduction, _, _ = PAGE.read_text("utf-8").partition(HEADING)
    PAGE.write_text(f"{introduction}{HEADING}\n{markdown_table(REGISTER)}\n", "utf-8")
