"""The manual's recipes run. tests/pytorch runs those that need PyTorch."""

import re

import manual
import programs
import pytest


@pytest.mark.parametrize("page", manual.RECIPES)
def test_the_recipes_run(page, tmp_path, monkeypatch, entry_point):
    blocks = [block for block in manual.RECIPES[page] if not manual.needs_torch(block)]
    manual.run(blocks, tmp_path, monkeypatch)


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
