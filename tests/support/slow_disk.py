"""A disk that a test can hold up: see tests/server/slow_disk.cc."""

from contextlib import contextmanager

from programs import BIN
from watched import eventually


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

    def await_waiter(self):
        eventually((self._orders / "waiting").exists)

    def folder_scans(self):
        return (self._orders / "scans").stat().st_size
