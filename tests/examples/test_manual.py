"""The manual's examples that need grpcurl run."""

import manual
import pytest


@pytest.mark.parametrize("page", manual.pages_for("examples"))
def test_the_examples_run(page, tmp_path, monkeypatch):
    manual.run(page, "examples", tmp_path, monkeypatch)
