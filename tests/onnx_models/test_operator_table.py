import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_table_is_current():
    page = runpy.run_path(str(DOCS / "operator_table.py"))["page"]()
    written = (DOCS / "operators.md").read_text(encoding="utf-8")
    assert written == page, "run: python docs/operator_table.py"
