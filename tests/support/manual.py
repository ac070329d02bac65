"""Runs the Python code of a page in docs/."""

import os
import re

import programs


def run_page(page, folder, monkeypatch, without="$^"):
    """In `folder`, with a server on its data/. Blocks that match `without` are left out."""
    text = (programs.ROOT / f"docs/{page}.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    code = "\n".join(block for block in blocks if not re.search(without, block))
    assert "assert" in code
    (folder / "data").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{programs.BIN}:{os.environ['PATH']}")
    with programs.Server("--data", "data", "--writable") as server:
        exec(code.replace("localhost:50051", server.address), names := {})
        names["client"].close()
