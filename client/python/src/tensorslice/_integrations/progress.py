"""A progress bar, for a terminal or a notebook."""

from typing import Any

from .._values import Progress


class ProgressBar:
    """An `on_progress` for one call at a time. It needs tqdm, and passes `options` on."""

    def __init__(self, description: str | None = None, **options: Any) -> None:
        from tqdm.auto import tqdm  # Only now, since it is optional.

        self._make: Any = tqdm
        self._options = {"desc": description, "unit": "B", "unit_scale": True} | options
        self._bar: Any = None

    def __call__(self, progress: Progress) -> None:
        done, total = progress.sent + progress.received, progress.to_send + progress.to_receive
        options = self._options
        if progress.to_summarize:
            total, options = progress.to_summarize, options | {"unit": " elements"}
            has_ended = 0 < progress.received == progress.to_receive
            done = total if has_ended else min(progress.summarized, total - 1)
        if self._bar is None or (self._bar.disable and (done, total) != (self._bar.n,) * 2):
            self._bar = self._make(total=total, **options)
        self._bar.total = total
        self._bar.update(done - self._bar.n)
        if done == total:
            self._bar.close()
