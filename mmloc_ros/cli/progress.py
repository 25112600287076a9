"""A progress bar on standard error, shown only on a terminal and after a short delay."""

import dataclasses
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from mmloc_ros.core.measurements import Measurement
from mmloc_ros.core.recording import Recording

_REFRESH_PERIOD_S = 0.5
_ELAPSED_FORMAT = "{desc} [{elapsed}]"
_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s of data [{elapsed}]"


class Progress:
    """Shows the position in a recording while one is read, and otherwise the elapsed time."""

    def __init__(self, bar: "tqdm[Any]") -> None:
        self._bar = bar

    def track_recording(self, recording: Recording) -> Recording:
        """A copy of `recording` that updates the bar whenever its measurements are iterated."""
        if self._bar.disable:
            return recording
        return dataclasses.replace(
            recording, measurements=_TrackedMeasurements(recording, self._bar)
        )


@contextmanager
def show_progress(activity: str) -> Iterator[Progress]:
    """Show a progress bar labelled `activity` until the block ends."""
    stop_event = threading.Event()
    # tqdm draws nothing on a terminal that reports no size, as a serial console does.
    columns, rows = shutil.get_terminal_size()
    style: dict[str, Any] = {
        "delay": _REFRESH_PERIOD_S,
        "miniters": 0,
        "bar_format": _ELAPSED_FORMAT,
    }
    style |= {"ncols": (columns or 80) - 1, "nrows": rows or 24}
    with tqdm(desc=activity, disable=None, leave=False, **style) as bar:

        def refresh_periodically() -> None:
            while not stop_event.wait(_REFRESH_PERIOD_S):
                bar.update(0)

        refresh_thread = threading.Thread(target=refresh_periodically, daemon=True)
        refresh_thread.start()
        try:
            yield Progress(bar)
        finally:
            stop_event.set()
            refresh_thread.join()


@dataclasses.dataclass(frozen=True)
class _TrackedMeasurements:
    recording: Recording
    bar: "tqdm[Any]"

    def __iter__(self) -> Iterator[Measurement]:
        start_s, end_s = self.recording.span_s
        bar = self.bar
        bar.n = 0
        bar.total = max(end_s - start_s, 1e-9)
        bar.bar_format = _BAR_FORMAT
        for measurement in self.recording.measurements:
            bar.n = min(max(measurement.time_s - start_s, 0), bar.total)
            yield measurement
        bar.bar_format = _ELAPSED_FORMAT
