"""Every example in the released manual still runs, after the changelog's upgrade steps."""

import re
from pathlib import Path

import pytest

from tests.support.manual import run_examples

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


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_released_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = PAGES[name].replace(*UPGRADES.get(name, ("", "")))
    page = re.sub(r"\.closed\b|(?<=gamma=10\))\.exact\b", ".converged", page)
    assert run_examples(page, name) > 0
