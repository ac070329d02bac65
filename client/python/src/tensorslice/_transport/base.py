"""The interface of a transport, and the running of calls over any of them."""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import aclosing
from typing import Any, TypeVar

from grpc import RpcError

from .._protocol.conversation import Conversation
from .._protocol.status import status_of
from .._values import Array, Chunk, Progress
from .call import Call
from .route import Route

T = TypeVar("T")


class Transport(ABC):
    """A subclass makes single attempts. This class repeats them until the call is decided."""

    def __init__(self, route: Route) -> None:
        self.route = route

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.route,)

    @abstractmethod
    def attempt(self, call: Call[Any]) -> Iterator[Chunk]:
        """Yields what `call.on_reply` returns. Raises RpcError if the attempt fails."""

    @abstractmethod
    def attempt_async(self, call: Call[Any]) -> AsyncGenerator[Chunk, None]: ...

    def shared_bytes(self, size: int) -> Array | None:
        """New memory that the server can write directly, if there is such."""
        return None

    def close(self) -> None:
        """Refuses further calls, and ends those of this process."""
        self.route.closed = True

    async def close_async(self) -> None:
        self.close()

    def chunks(self, call: Call[Any]) -> Iterator[Chunk]:
        while True:
            try:
                yield from self.attempt(call)
                return
            except RpcError as failure:
                status = status_of(failure)
            # Out here, an error lacks gRPC's own as its context, which dask could not pickle.
            time.sleep(call.pause_after(status))

    async def chunks_async(self, call: Call[Any]) -> AsyncGenerator[Chunk, None]:
        while True:
            try:
                async with aclosing(self.attempt_async(call)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                return
            except RpcError as failure:
                pause = call.pause_after(status_of(failure))
            except asyncio.CancelledError:  # Also how an attempt ends that close_async cancels.
                if (task := asyncio.current_task()) and not task.cancelling():
                    self.route.check_open()
                raise
            await asyncio.sleep(pause)

    def finish(self, call: Call[T]) -> T:
        """Runs the call and its sequels, and returns its outcome."""
        for _ in self.chunks(call):
            pass
        if sequels := call.conversation.sequels():
            self._run_on_threads(call, sequels)
        return call.conversation.end()

    async def finish_async(self, call: Call[T]) -> T:
        async def run(one: Call[Any]) -> None:
            async for _ in self.chunks_async(one):
                pass

        await run(call)
        if sequels := call.conversation.sequels():
            tasks = [asyncio.create_task(run(call.sequel(each))) for each in sequels]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
        return call.conversation.end()

    def _run_on_threads(self, call: Call[Any], sequels: Sequence[Conversation[Any]]) -> None:
        """The first sequel runs on this thread, and reports progress. An error ends them all."""
        failures: list[BaseException] = []

        def run(conversation: Conversation[Any]) -> None:
            def on_progress(progress: Progress) -> None:
                if failures:
                    raise CancelledError
                if call.on_progress and not conversation.lane:
                    call.on_progress(progress)

            try:
                sequel = call.sequel(conversation)
                sequel.on_progress = on_progress
                for _ in self.chunks(sequel):
                    pass
            except BaseException as failure:
                failures.append(failure)

        def run_once_all_have_started(conversation: Conversation[Any]) -> None:
            """Nobody waits for a thread whose start was interrupted, so it must write nothing."""
            with starting:
                if not others:
                    return
            run(conversation)

        starting = threading.Lock()
        others: list[Future[None]] = []
        with ThreadPoolExecutor(len(sequels)) as threads:
            with starting:
                others += [threads.submit(run_once_all_have_started, s) for s in sequels[1:]]
            run(sequels[0])
            try:
                wait(others)
            except BaseException as interruption:
                failures.append(interruption)
        if failures:
            raise failures[0]
        if call.on_progress and call.conversation.received:
            call.on_progress(call.conversation.progress())
