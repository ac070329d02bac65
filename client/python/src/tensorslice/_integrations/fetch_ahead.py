"""Fetching on a thread of its own, while the caller uses what came before."""

import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeAlias, TypeVar

T = TypeVar("T")

# Makes its calls, and returns what is made of their results. Once the event is set, nobody wants
# those, so a fetch of many calls may return early.
Fetch: TypeAlias = Callable[[threading.Event], Iterator[T]]


class _Fetcher(threading.Thread, Generic[T]):
    """Lives for one fetch, so an iterator that is dropped or inherited has no thread to miss."""

    def __init__(self, fetch: Fetch[T], is_unwanted: threading.Event) -> None:
        super().__init__(name="tensorslice-fetch")
        self._fetch, self._is_unwanted = fetch, is_unwanted
        self._outcome: list[Iterator[T] | BaseException] = []
        self.start()

    def run(self) -> None:
        try:
            self._outcome.append(self._fetch(self._is_unwanted))
        except BaseException as error:
            self._outcome.append(error)

    def take(self) -> Iterator[T]:
        self.join()
        if isinstance(outcome := self._outcome.pop(), BaseException):
            raise outcome
        return outcome


def fetch_ahead(fetches: Iterable[Fetch[T]]) -> Iterator[T]:
    """The items of each fetch in turn. A fetch runs while the items of the one before are used,
    and its error is raised after those. Both kinds of iterator advance on the caller's thread."""
    is_unwanted = threading.Event()
    fetchers = (_Fetcher(fetch, is_unwanted) for fetch in fetches)
    try:
        fetcher = next(fetchers, None)
        while fetcher:
            items = fetcher.take()
            try:
                fetcher = next(fetchers, None)
            except Exception:
                yield from items
                raise
            yield from items
    finally:
        is_unwanted.set()  # The collector may run this anywhere, so it must not wait.


def _finish_fetches() -> None:
    """gRPC does not survive a fork while another thread is inside a call."""
    for thread in threading.enumerate():
        if isinstance(thread, _Fetcher) and thread.is_alive():
            thread.join()


if sys.platform == "linux":
    # Later hooks run first, and that of the local transport takes a lock that a fetch may need.
    importlib.import_module(".._transport.local_connections", __package__)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_fetches)
