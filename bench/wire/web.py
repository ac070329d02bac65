"""HTTP: chunks of 512 KiB under wrk, and a whole array through zarr-python."""

import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from functools import cache, partial

import numpy as np
import zarr
from common.programs import read_line
from common.timing import Figures, interleave, race
from kernels.cases import Array

from .rig import Rig

PLANES = 512

# Each request asks for the next plane.
WRK_SCRIPT = """
local requests, turn = {}, math.random(%(planes)d)
init = function()
  for i = 1, %(planes)d do requests[i] = wrk.format(nil, string.format("%(path)s", i - 1)) end
end
request = function() turn = turn %% %(planes)d + 1 return requests[turn] end
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def fetch(url: str) -> bytes:
    """Waits for a server that is starting."""
    for _ in range(600):
        try:
            with urllib.request.urlopen(url) as reply:
                return bytes(reply.read())
        except OSError:
            time.sleep(0.1)
    raise SystemExit(f"{url} does not answer")


@cache
def serve_planes(rig: Rig) -> tuple[Array, str]:
    os.environ["no_proxy"] = "*"
    np.save(rig.data / "planes.npy", planes := rig.bulk.view("u2").reshape(PLANES, 512, 512))
    flags = ("--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0", "--shutdown-delay=0")
    server = rig.start(
        rig.folder / "tensorslice-server", "--data", rig.data, "--log-level=error", *flags
    )
    read_line(server)
    return planes, "http://" + read_line(server).removeprefix("http on ")


def rate_of(rig: Rig, origin: str, path: str) -> float:
    (script := rig.data / ".lua").write_text(WRK_SCRIPT % {"planes": PLANES, "path": path})
    line = ["wrk", "-t1", "-c8", "-d2s", "-s", str(script), origin]
    report = subprocess.run(line, check=True, capture_output=True, text=True).stdout
    if "Non-2xx" in report or not (rate := re.search(r"Requests/sec: *(\S+)", report)):
        raise SystemExit(report)
    return float(rate[1])


def http_chunks(rig: Rig, rounds: int) -> Figures:
    """Tiled has a process for each core."""
    (planes, ours), port = serve_planes(rig), free_port()
    uvicorn = (sys.executable, "-m", "uvicorn", "--factory", "wire.tiled_peer:make")
    settings = (f"--port={port}", f"--workers={os.cpu_count()}", "--log-level=error")
    rig.start("env", f"ARRAY={rig.data}/planes.npy", *uvicorn, *settings)
    places = {
        "tensorslice": (ours, "/zarr/v2/planes/%d.0.0"),
        "tiled": (f"http://127.0.0.1:{port}", "/api/v1/array/block/planes?block=%d,0,0"),
    }
    if any(fetch(origin + path % 7) != planes[7].tobytes() for origin, path in places.values()):
        raise SystemExit("the contenders disagree")
    places["bare"] = f"http://{rig.serve(rig.folder / 'bare-http')}", "/%d"
    rates = interleave(rounds, **{name: partial(rate_of, rig, *at) for name, at in places.items()})
    return {f"{name}_per_s": rate for name, rate in rates.items()} | {
        f"vs_{peer}": rates["tensorslice"] / rates[peer] for peer in ("tiled", "bare")
    }


def http_zarr(rig: Rig, rounds: int) -> Figures:
    """nginx has the same chunks as files, a worker for each core, and sendfile."""
    (planes, ours), port = serve_planes(rig), free_port()
    (home := rig.data / ".nginx").mkdir()
    options = {"chunks": (1, 512, 512), "compressors": None, "zarr_format": 2}
    zarr.create_array(home / "planes", data=planes, **options)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (home / "conf").write_text(f"""
        daemon off; user root; worker_processes auto; pid {home}/pid; events {{}}
        http {{
            access_log off; sendfile on; keepalive_requests 1000000;
            {"".join(f"{kind}_temp_path {home};" for kind in kinds)}
            server {{ listen 127.0.0.1:{port}; root {home}; }}
        }}""")
    rig.start("nginx", "-p", home, "-c", home / "conf", "-e", home / "errors")
    urls = {"tensorslice": f"{ours}/zarr/v2/planes", "nginx": f"http://127.0.0.1:{port}/planes"}
    fetch(urls["nginx"] + "/.zarray")

    def read(url: str) -> list[Array]:
        return [zarr.open_array(url, mode="r", zarr_format=2)[...]]

    seconds = race(rounds * 2, {name: partial(read, url) for name, url in urls.items()})
    return {
        "ms": seconds["tensorslice"] * 1e3,
        "vs_nginx": seconds["nginx"] / seconds["tensorslice"],
    }
