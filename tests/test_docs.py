import re
import runpy
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]


def test_the_config_page_is_current_and_explains_every_key():
    page = runpy.run_path(str(REPOSITORY / "docs" / "make_config_page.py"))["page"]()
    assert not re.findall(r"^\| (`\S+`) .*\|  \|$", page, re.M)
    assert (REPOSITORY / "docs" / "config.md").read_text() == page, "run docs/make_config_page.py"


@pytest.mark.parametrize(
    "page", [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / name if name else page).exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
