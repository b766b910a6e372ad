"""Every example in the released manual still runs, after the changelog's upgrade steps."""

import re
from pathlib import Path

import pytest

from tests.package import test_docs
from tests.support.manual import BLOCK, run_examples

TEXT = (Path(__file__).parents[1] / "data" / "released-manual.txt").read_text(encoding="utf-8")
PAGES = dict(re.findall(r"^=== (\S+)\n(.*?)(?=^=== |\Z)", TEXT, re.MULTILINE | re.DOTALL))
# By page, the text that an entry of the changelog says to replace, and what takes its place.
UPGRADES = {
    "docs/topics/all-policies.md": (
        "listed = jd.dec(models, gamma=0.1, reference=0)",
        'listed = jd.dec(models, gamma=0.1, reference=0, policies="listed")',
    ),
}


def test_every_page_is_read():
    assert len(PAGES) == 37


def upgraded(name):
    page = PAGES[name].replace(*UPGRADES.get(name, ("", "")))
    return re.sub(r"\.closed\b|(?<=gamma=10\))\.exact\b", ".converged", page)


def is_still_in_the_manual(name):
    """The manual's own test then runs the same examples, in the same order."""
    blocks = BLOCK.findall(upgraded(name))
    now = test_docs.PAGES[name] if name in test_docs.WITH_EXAMPLES else ""
    return BLOCK.findall(now)[: len(blocks)] == blocks


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PAGES if not is_still_in_the_manual(name)])
def test_released_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(upgraded(name), name) > 0
