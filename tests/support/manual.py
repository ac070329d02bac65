"""Runs the Python recipes of the README and of docs/."""

import os
import re

import numpy as np
import programs

_BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)

# Each page that has any, with its blocks in order.
RECIPES = {
    page.name if page.parent == programs.ROOT else f"docs/{page.name}": blocks
    for page in [programs.ROOT / "README.md", *sorted(programs.ROOT.glob("docs/*.md"))]
    if (blocks := _BLOCK.findall(page.read_text()))
}


def needs_torch(block):
    return bool(re.search(r"\btorch\b", block))


def run(blocks, folder, monkeypatch):
    """Runs them as one program, in `folder`, with what the pages take for granted: a server, and
    scans/a and days/* in its folder, which they call data, build/data or the present one."""
    (folder / "data/scans").mkdir(parents=True)
    np.save(folder / "data/scans/a.npy", scan := np.ones((32, 32, 8), np.float32))
    if any('"days/*"' in block for block in blocks):
        (folder / "data/days").mkdir()
        for day in range(2):
            np.save(folder / f"data/days/d{day}.npy", scan[day])
    (folder / "build").symlink_to(folder)
    (folder / "scans").symlink_to("data/scans")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{programs.BIN}:{os.environ['PATH']}")
    with programs.Server("--data", "data", "--writable", local=True) as server:
        code = "\n".join(blocks).replace("localhost:50051", server.address)
        code = code.replace("local:/tmp/tensorslice.sock", server.local_address)
        exec(code, names := {"array": scan, "numpy": np, "os": os})
        if "client" in names:
            names["client"].close()
