"""Two network namespaces, and a link between them with 10 ms of delay each way. It needs root.

Not every kernel has netem, so a process delays the packets, between two TUN devices.
"""

import fcntl
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque

from common.programs import Programs

DELAY = 0.010
HOSTS = "10.211.0.1", "10.211.0.2"
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


def ip(*words: str) -> None:
    subprocess.run(["ip", *words], check=True)


def make(programs: Programs) -> list[list[str]]:
    """Returns, for each of HOSTS, what to put before a command to run it there."""
    names = [f"bench{os.getpid()}{side}" for side in "ab"]
    for name in names:
        ip("netns", "add", name)
        programs.stack.callback(ip, "netns", "delete", name)
    programs.serve(sys.executable, "-m", __name__, *names)
    for name, host in zip(names, HOSTS, strict=True):
        ip("link", "set", name, "netns", name)
        ip("-n", name, "address", "add", f"{host}/24", "dev", name)
        ip("-n", name, "link", "set", name, "up", "mtu", "65000", "txqueuelen", "10000")
        ip("-n", name, "link", "set", "lo", "up")
    return [["ip", "netns", "exec", name] for name in names]


def relay(names: list[str]) -> None:
    ends = [os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK) for _ in names]
    for end, name in zip(ends, names, strict=True):
        fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN | IFF_NO_PI))
    print("listening on both", flush=True)
    flying: deque[tuple[float, int, bytes]] = deque()
    while True:
        wait = max(flying[0][0] - time.monotonic(), 0) if flying else None
        for end in select.select(ends, [], [], wait)[0]:
            flying.append((time.monotonic() + DELAY, sum(ends) - end, os.read(end, 1 << 16)))
        while flying and flying[0][0] <= time.monotonic():
            _, end, packet = flying.popleft()
            try:
                os.write(end, packet)
            except OSError:  # That end is not up yet.
                continue


if __name__ == "__main__":
    relay(sys.argv[1:])
