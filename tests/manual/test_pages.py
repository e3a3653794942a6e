"""The manual's links lead somewhere, and its table of settings is whole."""

import re

import pytest

from orchestrator.settings import Settings
from tests.support.service import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []


def test_every_setting_is_in_the_table():
    table = (ROOT / "docs/settings.md").read_text()
    variables = [
        field.validation_alias or f"MUSTER_{name.upper()}"
        for name, field in Settings.model_fields.items()
    ]
    assert [variable for variable in variables if f"`{variable}`" not in table] == []
