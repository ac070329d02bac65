"""The manual's examples that need PyTorch run."""

import manual
import pytest


@pytest.mark.parametrize("page", manual.pages_for("pytorch"))
def test_the_examples_run(page, tmp_path, monkeypatch):
    manual.run(page, "pytorch", tmp_path, monkeypatch)
