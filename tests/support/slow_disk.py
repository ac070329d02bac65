"""A disk that a test can hold up, or make fail: see tests/server/slow_disk.cc."""

import time
from contextlib import contextmanager

from programs import BIN


class SlowDisk:
    def __init__(self, orders):
        self._orders = orders
        self.env = {
            "LD_PRELOAD": str(BIN / "libslow_disk.so"),
            "SLOW_DISK_ORDERS": str(orders),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }

    @contextmanager
    def holding_up(self, kind):
        """`kind` is "reads" or "writes"."""
        (self._orders / "waiting").unlink(missing_ok=True)
        (self._orders / kind).touch()
        try:
            yield
        finally:
            (self._orders / kind).unlink()

    @contextmanager
    def failing_read(self, nth, error):
        """An `error` of 0 is the end of the file. Yields a function that counts the reads."""
        (counted := self._orders / "counted").write_bytes(b"")
        (self._orders / "failing").write_text(f"{nth} {error}")
        try:
            yield lambda: counted.stat().st_size
        finally:
            (self._orders / "failing").unlink()

    def await_waiter(self):
        deadline = time.monotonic() + 60
        while not (self._orders / "waiting").exists():
            assert time.monotonic() < deadline, "nothing waits"
            time.sleep(0.01)

    def folder_scans(self):
        return (self._orders / "scans").stat().st_size
