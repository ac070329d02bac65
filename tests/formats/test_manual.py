"""The manual's examples run, and its links lead somewhere.

Examples that need PyTorch, a bucket or grpcurl run in the suites that have those.
"""

import re

import manual
import programs
import pytest

LISTINGS = {"cpp", "cmake"}  # Fragments of a user's own project, which cannot run alone.


@pytest.mark.parametrize("page", manual.pages_for("formats"))
def test_the_examples_run(page, tmp_path, monkeypatch, entry_point):
    manual.run(page, "formats", tmp_path, monkeypatch)


def prose_of(page):
    return manual.FENCE.sub("", manual.text_of(page))


@pytest.mark.parametrize("page", manual.PAGES)
def test_every_block_is_run_or_says_why_not(page):
    assert re.findall(r"\n\n {4,}\S.*|```.*|~~~.*", prose_of(page)) == [], "fence these"
    for block in manual.blocks_of(page):
        if block.suite:
            runner = (programs.ROOT / "tests" / block.suite / "test_manual.py").read_text()
            assert f'manual.pages_for("{block.suite}")' in runner
        elif block.mark:
            commands = block.code.replace("\\\n", "").splitlines()
            assert [c for c in commands if not re.match(manual.EXEMPTIONS[block.mark], c)] == []
        else:
            assert block.language in LISTINGS, block.code


def anchors_of(path):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", manual.PAGES)
def test_every_relative_link_resolves(page):
    source = programs.ROOT / page
    for link in re.findall(r'(?:\]\(|src=")(?!\w+:)([^)"]+)', prose_of(page)):
        path, _, anchor = link.partition("#")
        target = source.parent / path if path else source
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_architecture_names_only_files_that_exist():
    text = (programs.ROOT / "docs/architecture.md").read_text()
    sources = [
        str(path.relative_to(programs.ROOT))
        for top in ("core", "server", "client", "proto", "tests", "scripts")
        for path in (programs.ROOT / top).rglob("*")
    ]
    named = re.findall(
        r"`((?:core|server|client|proto|scripts)/[\w./-]+|[\w/]+\.(?:cc|h|py))`", text
    )
    assert len(named) > 50
    assert [n for n in named if not any(f"/{s}".endswith(f"/{n}") for s in sources)] == []
