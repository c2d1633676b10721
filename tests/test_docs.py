"""Each link in the manual leads somewhere, and its lists follow the code."""

import re
from pathlib import Path

import pytest

from streamkeel.lab.demo_scenes import SCENES
from streamkeel.observe.summary import PHRASES

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    broken = []
    for path, anchor in LINK.findall(page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    links = LINK.findall((ROOT / "README.md").read_text(encoding="utf-8"))
    pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
    assert pages - {path for path, _ in links} == set()


def test_every_cause_of_the_log_is_listed():
    page = (ROOT / "docs/observing.md").read_text(encoding="utf-8")
    table = page.split("### Causes")[1].split("\n## ")[0]
    assert set(re.findall(r"`([a-z_]+)`", table)) == set(PHRASES)


def test_the_demo_is_quoted_as_it_runs():
    page = (ROOT / "docs/replay.md").read_text(encoding="utf-8")
    quoted = re.findall(r"^\d+\. .*", page, re.M)
    titles = [f"{number}. {scene.title}" for number, scene in enumerate(SCENES, 1)]
    assert quoted == [titles[0], titles[-1]]
