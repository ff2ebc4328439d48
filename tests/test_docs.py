"""The Python blocks of each page run as they stand, in order, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from kerndsl.catalog import CATALOG

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def catalog_as_it_was():
    before = dict(CATALOG)
    yield
    CATALOG.clear()
    CATALOG.update(before)


@pytest.mark.parametrize("page", filter(blocks, PAGES), ids=lambda page: page.name)
@pytest.mark.usefixtures("catalog_as_it_was")
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for index, block in enumerate(blocks(page)):
        exec(compile(block, f"{page.name}, block {index}", "exec"), names)
    assert "kd" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\(([\w./-]+\.(?:md|py|toml|yaml))(?:#[\w-]+)?\)", page.read_text(encoding="utf-8")
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
