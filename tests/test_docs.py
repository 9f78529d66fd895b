"""The manual's examples run, its links and paths lead somewhere, and it stays short."""

import re
from collections import Counter

import harness
import pytest

from portable_kernels.core import registry

DOCS = sorted((harness.ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(harness.ROOT.glob("*.md")), *DOCS]
EXAMPLES = [
    pytest.param(code, id=f"{page.name} {number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
]
SOURCE_FOLDERS = ["portable_kernels", "cl", "sycl", "tests", "docs", "examples"]

each_page = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(harness.ROOT))
)


def prose(page):
    """The page without its blocks of code."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    found, repeats = set(), Counter()
    for heading in re.findall(r"^#+ (.+)$", prose(page), re.M):
        text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading)
        slug = re.sub(r"[^\w\- ]", "", text.strip().lower()).replace(" ", "-")
        found.add(f"{slug}-{repeats[slug]}" if repeats[slug] else slug)
        repeats[slug] += 1
    return found


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def is_in_repository(path):
    """A path may start at the root or within a source folder. A <name> stands for any name."""
    pattern = re.sub(r"<\w+>", "*", path)
    return any(harness.ROOT.glob(pattern)) or any(
        any((harness.ROOT / folder).rglob(pattern)) for folder in SOURCE_FOLDERS
    )


def missing_paths(page):
    """The relative paths in backticks that the repository lacks."""
    quoted = re.findall(r"`([^`]+)`", prose(page))
    paths = [text for text in quoted if re.fullmatch(r"[\w.]+/[\w.*<>/-]*", text)]
    return [path for path in paths if not is_in_repository(path)]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))  # one adds an operator
    for package in re.findall(r"^import (torch|dpnp|neuralop)$", code, re.M):
        harness.need(package, x86_only=package == "dpnp")
    names = {}
    exec(code, names)
    assert "pk" in names


@each_page
def test_links(page):
    assert broken_links(page) == []


def test_a_wrong_anchor_or_file_is_found(tmp_path):
    (tmp_path / "b.md").write_text("# Plans and `config`\n## Use\n## Use\n```sh\n# comment\n```\n")
    good = ["b.md", "b.md#plans-and-config", "b.md#use", "b.md#use-1", "#whats-new"]
    bad = ["c.md", "b.md#plans", "b.md#Use", "b.md#use-2", "b.md#comment", "#use"]
    page = tmp_path / "a.md"
    page.write_text("# What's new?\n" + " ".join(f"[text]({link})" for link in good + bad))
    assert broken_links(page) == bad


@each_page
def test_paths(page):
    assert missing_paths(page) == []


def test_a_wrong_path_is_found(tmp_path):
    good = ["tests/test_docs.py", "ops/<family>/reference.py", "cl/", "/dev/dri", "x / y"]
    bad = ["tests/test_nothing.py", "ops/<family>/nothing.py", "nowhere/"]
    page = tmp_path / "a.md"
    page.write_text(" ".join(f"`{path}`" for path in good + bad))
    assert missing_paths(page) == bad


def test_the_manual_is_under_18000_words():
    pages = [harness.ROOT / "README.md", *DOCS]
    texts = [page.read_text().replace("|", " ") for page in pages]  # a table's rules are no words
    assert sum(len(text.split()) for text in texts) < 18_000
