"""The manual's recipes that need PyTorch run. tests/formats runs the others."""

import manual
import pytest

PAGES = [page for page, blocks in manual.RECIPES.items() if any(map(manual.needs_torch, blocks))]


@pytest.mark.parametrize("page", PAGES)
def test_the_recipes_run(page, tmp_path, monkeypatch):
    """A page's first block opens what the later ones use."""
    first, *others = manual.RECIPES[page]
    manual.run([first, *filter(manual.needs_torch, others)], tmp_path, monkeypatch)
