"""The manual's recipes run. tests/pytorch runs those that need PyTorch."""

import manual
import pytest


@pytest.mark.parametrize("page", manual.RECIPES)
def test_the_recipes_run(page, tmp_path, monkeypatch, entry_point):
    blocks = [block for block in manual.RECIPES[page] if not manual.needs_torch(block)]
    manual.run(blocks, tmp_path, monkeypatch)
