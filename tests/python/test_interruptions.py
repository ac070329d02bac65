"""An exception that a real timer's signal raises anywhere in a local call harms no later result."""

import asyncio
import random
import signal
import sys
from contextlib import suppress

import numpy as np
import programs
import pytest
from harness import about_the_client_alone

import tensorslice

pytestmark = about_the_client_alone

ROUNDS = 600
ROWS, WIDTH = 8, 1 << 18  # Row i holds i throughout, so a foreign byte shows.
SMALL = 70_000  # Just enough to be written into the pool.
COLUMN = np.s_[:, 0]  # Of "slow": zeros that the server is still gathering when the timer fires.


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interruptions")
    np.save(folder / "rows.npy", np.arange(ROWS, dtype="u1").repeat(WIDTH).reshape(ROWS, -1))
    np.save(folder / "slow.npy", np.zeros((WIDTH, 64), "u1"))
    with programs.Server("--data", folder, local=True) as running:
        yield running.local_address


class Timer:
    """Raises `kind` in the code that `interrupt` runs, 5 to 300 us after it starts."""

    def __init__(self):
        self.kind, self.repeats, self.hits = KeyboardInterrupt, 0, 0
        self._chance, self._left = random.Random(0), 0

    def on_signal(self, *_):
        if self._left:
            self._left -= 1
            raise self.kind

    def interrupt(self, call):
        delay, pause = (self._chance.uniform(5e-6, most) for most in (300e-6, 60e-6))
        try:
            try:
                self._left = 1 + self.repeats
                signal.setitimer(signal.ITIMER_REAL, delay, pause + 10e-6 if self.repeats else 0)
                call()
            finally:
                self._left = 0
        except self.kind:
            self.hits += 1
        signal.setitimer(signal.ITIMER_REAL, 0)


@pytest.fixture
def timer(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)  # It may land in a finalizer.
    earlier = signal.signal(signal.SIGALRM, (timer := Timer()).on_signal)
    yield timer
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, earlier)


def holds(array, value):
    return array.min() == array.max() == value


READS = {
    "quick": lambda client, slow: slow[COLUMN],
    "by name": lambda client, slow: client.read("slow", COLUMN),
    "batch": lambda client, slow: slow.stack([np.s_[::2, 0]] * 2),
    "sent": lambda client, slow: client.read(np.zeros(WIDTH, "u1"), np.s_[::-1]),
}


@pytest.mark.parametrize(
    ("read", "kind", "repeats"),
    [
        *((read, KeyboardInterrupt, 0) for read in READS),
        ("quick", KeyboardInterrupt, 3),
        ("quick", TimeoutError, 0),  # It is an OSError, as those of a socket are.
    ],
)
def test_later_results_hold_their_own_bytes(address, timer, read, kind, repeats):
    timer.kind, timer.repeats = kind, repeats
    with tensorslice.connect(address, timeout=60, retry_window=0) as client:
        tensor, slow = client["rows"], client["slow"]
        for turn in range(ROUNDS):
            timer.interrupt(lambda: READS[read](client, slow))
            (own := client.empty(WIDTH, "u1"))[:] = 99
            later = tensor[row := 1 + turn % 7, :SMALL]
            assert tensor[row, 5] == row
            assert holds(later, row) and holds(own, 99), f"round {turn}"
            del own, later
    assert timer.hits > ROUNDS / 10


@pytest.mark.parametrize("repeats", [0, 3])
def test_out_is_the_callers_again(address, timer, repeats):
    timer.repeats = repeats
    with tensorslice.connect(address, timeout=60, retry_window=0) as client:
        tensor, slow = client["rows"], client["slow"]
        for turn in range(ROUNDS):
            out = client.empty(WIDTH, "u1")
            timer.interrupt(lambda: slow.read(COLUMN, out=out))  # noqa: B023
            row = 1 + turn % 7
            if turn % 2 or repeats:
                tensor.read(row, out=out)
            else:
                out[:] = row
            assert tensor[row, 5] == row
            assert holds(out, row), f"round {turn}"
    assert timer.hits > ROUNDS / 10


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("ending", ["interruption", "cancellation"])
def test_a_task_that_is_ended_harms_no_other(address, timer, ending):
    class Interrupted:
        """Aims the timer at a task's own steps. The event loop cannot take such exceptions."""

        def __init__(self, coroutine):
            self._coroutine = coroutine

        def __await__(self):
            futures, hits = [], timer.hits
            with suppress(StopIteration, asyncio.CancelledError):
                while self._coroutine.cr_frame:
                    if timer.hits > hits:  # It landed outside the task, which asyncio.run cancels.
                        self._coroutine.throw(asyncio.CancelledError)
                    timer.interrupt(lambda: futures.append(self._coroutine.send(None)))
                    if timer.hits == hits:
                        yield futures.pop()

    async def cancel(coroutine, steps):
        task = asyncio.create_task(coroutine)
        for _ in range(steps):
            await asyncio.sleep(0)
        timer.hits += task.cancel()
        await asyncio.wait([task])

    async def main():
        async with tensorslice.connect_async(address, timeout=60, retry_window=0) as client:
            tensor, slow = await client.open("rows"), await client.open("slow")
            for turn in range(ROUNDS):
                out = client.empty(WIDTH, "u1")
                read = slow.read(COLUMN, out=out if turn % 2 else None)
                await (
                    cancel(read, 1 + turn % 5) if ending == "cancellation" else Interrupted(read)
                )
                (own := client.empty(WIDTH, "u1"))[:] = out[:] = 99
                later = await tensor[row := 1 + turn % 7, :SMALL]
                assert holds(later, row) and holds(own, 99) and holds(out, 99), f"round {turn}"
                del own, later

    asyncio.run(main())
    assert timer.hits > ROUNDS / 10
