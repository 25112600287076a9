"""Distinguishes an outlying stamp from a clock jump, by the messages that follow it."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from mmloc_ros.core.diagnostics import FaultKind
from mmloc_ros.pipeline.input.config import CONFIG, SAME_TIME_S


@dataclass
class _StreamState:
    """The accepted stamps of one stream."""

    last_stamp_s: float = -math.inf
    intervals_s: deque[float] = field(default_factory=lambda: deque(maxlen=5))

    def get_period_s(self) -> float:
        """The lower median interval, which one gap does not change; 0 if there is none."""
        sorted_s = sorted(self.intervals_s) or [0.0]
        return sorted_s[(len(sorted_s) - 1) // 2]

    def is_continued_by(self, time_s: float) -> bool:
        step_s = time_s - self.last_stamp_s
        if abs(step_s) <= CONFIG.max_lateness_s:
            return True
        return 0 < step_s <= CONFIG.dropout_period_count * self.get_period_s()

    def accept_stamp(self, time_s: float) -> None:
        step_s = time_s - self.last_stamp_s
        if SAME_TIME_S < step_s < math.inf:
            self.intervals_s.append(step_s)
        if not -CONFIG.max_lateness_s <= step_s <= 0:
            self.last_stamp_s = time_s


@dataclass(frozen=True, eq=False)
class _Entry[T]:
    stream: str
    time_s: float
    item: T
    source: Hashable


class StampGate[T]:
    """Passes an item at once if its stamp continues a stream, and holds any other.

    Held items are released, in their order of arrival, when `clock_jump_message_count` increasing
    stamps of one stream or the accepted stamps of another confirm their time. They are dropped
    when their own stream continues without them. `faults` counts the dropped items, as outliers,
    late or repeated, and `on_drop` is called with each.
    """

    def __init__(self, on_drop: Callable[[T, FaultKind], None] | None = None) -> None:
        self.faults: Counter[FaultKind] = Counter()
        self._on_drop = on_drop
        self._streams: defaultdict[str, _StreamState] = defaultdict(_StreamState)
        self._held: list[_Entry[T]] = []

    @property
    def held_count(self) -> int:
        """The number of items whose stamps are not confirmed yet."""
        return len(self._held)

    def add(self, stream: str, time_s: float, item: T, source: Hashable = None) -> list[T]:
        """Add an item with a finite stamp, and return the items that are now confirmed.

        Items of one stream may share a stamp if their `source` differs.
        """
        state = self._streams[stream]
        if not self._held and state.is_continued_by(time_s):
            state.accept_stamp(time_s)
            return [item]
        entry = _Entry(stream, time_s, item, source)
        if self._is_plausible(entry):
            self._held.append(entry)
            return self.confirm_time(time_s)
        return self._extend_run(entry)

    def confirm_time(self, time_s: float) -> list[T]:
        """Release the items that are stamped near `time_s`, which is known to be the present."""
        return self._release_entries(
            lambda entry: (
                abs(entry.time_s - time_s) <= CONFIG.max_lateness_s and not self._is_behind(entry)
            )
        )

    def flush(self) -> list[T]:
        """At the end of the input, release the held items that are not isolated."""
        if all(state.last_stamp_s == -math.inf for state in self._streams.values()):
            return self._release_entries(lambda _: True)  # Too few stamps to identify an outlier.

        def is_near(entry: _Entry[T]) -> bool:
            state = self._streams[entry.stream]
            step_s = entry.time_s - state.last_stamp_s
            return step_s > 0 and not _is_isolated(step_s, state.get_period_s())

        return self._release_entries(is_near)

    def _extend_run(self, entry: _Entry[T]) -> list[T]:
        """Hold `entry`, and release the stream's run if it is now confirmed."""
        run = self._get_run(entry.stream)
        simultaneous = [held for held in run if abs(held.time_s - entry.time_s) <= SAME_TIME_S]
        if any(held.source == entry.source for held in simultaneous):
            self._count_fault(entry, FaultKind.REPEATED)
            return []
        source_count = len({held.source for held in run})
        max_count = min(CONFIG.max_held_count * source_count, CONFIG.max_pending_count)
        self._drop_entries(run[:-max_count])
        self._held.append(entry)
        max_time_s = entry.time_s + CONFIG.max_lateness_s
        run = [held for held in self._get_run(entry.stream) if held.time_s <= max_time_s]
        run.sort(key=lambda held: held.time_s)
        stamps_s = [-math.inf, *(held.time_s for held in run)]
        times_s = [end_s for start_s, end_s in pairwise(stamps_s) if end_s - start_s > SAME_TIME_S]
        if len(times_s) < CONFIG.clock_jump_message_count:
            return []
        max_step_s = max(
            CONFIG.max_lateness_s, CONFIG.isolation_period_count * (times_s[-2] - times_s[-3])
        )
        if times_s[-1] - times_s[-2] > max_step_s:
            return []  # The newest stamp may itself be an outlier.
        is_bracketed = -math.inf < self._streams[entry.stream].last_stamp_s < times_s[0]
        if not is_bracketed and _is_isolated(times_s[1] - times_s[0], times_s[2] - times_s[1]):
            run = [held for held in run if held.time_s >= times_s[1]]
        self._drop_entries([held for held in self._get_run(entry.stream) if held not in run])
        if self._is_behind(run[0]):
            self._streams.clear()  # The clock went back, for the slower streams too.
        start_s = run[0].time_s - CONFIG.max_lateness_s
        end_s = times_s[-1] + CONFIG.max_lateness_s
        return self._release_entries(lambda held: start_s <= held.time_s <= end_s)

    def _get_run(self, stream: str) -> list[_Entry[T]]:
        return [entry for entry in self._held if entry.stream == stream]

    def _is_behind(self, entry: _Entry[T]) -> bool:
        return entry.time_s < self._streams[entry.stream].last_stamp_s - CONFIG.max_lateness_s

    def _is_plausible(self, entry: _Entry[T]) -> bool:
        return not self._is_behind(entry) and any(
            state.is_continued_by(entry.time_s) for state in self._streams.values()
        )

    def _drop_entries(self, entries: list[_Entry[T]]) -> None:
        for entry in entries:
            self._count_fault(entry, FaultKind.OUTLIER)
            self._held.remove(entry)

    def _count_fault(self, entry: _Entry[T], kind: FaultKind) -> None:
        """Count a dropped entry as `kind`, or as late if it is behind its stream."""
        if self._is_behind(entry):
            kind = FaultKind.LATE
        self.faults[kind] += 1
        if self._on_drop:
            self._on_drop(entry.item, kind)

    def _release_entries(self, is_confirmed: Callable[[_Entry[T]], bool]) -> list[T]:
        """Release the confirmed items, and decide on those before them in their streams."""
        confirmed = [entry for entry in self._held if is_confirmed(entry)]
        for entry in confirmed:
            last_stamp_s = self._streams[entry.stream].last_stamp_s
            start_s = last_stamp_s if last_stamp_s > -math.inf else entry.time_s - CONFIG.max_gap_s
            run = self._get_run(entry.stream)
            earlier = [held for held in run[: run.index(entry)] if held not in confirmed]
            self._drop_entries(
                [held for held in earlier if not start_s < held.time_s < entry.time_s]
            )
        last_indices = {entry.stream: self._held.index(entry) for entry in confirmed}
        released = [
            entry
            for index, entry in enumerate(self._held)
            if index <= last_indices.get(entry.stream, -1)
        ]
        for entry in released:
            self._held.remove(entry)
            self._streams[entry.stream].accept_stamp(entry.time_s)
        return [entry.item for entry in released]


def drop_outliers[T](entries: Iterable[tuple[str, float, T]]) -> Iterator[tuple[float, T]]:
    """The time and item of each (stream, time_s, item) whose stamp is no outlier."""
    gate = StampGate[tuple[float, T]]()
    for stream, time_s, item in entries:
        if math.isfinite(time_s):
            yield from gate.add(stream, time_s, (time_s, item))
    yield from gate.flush()


def _is_isolated(gap_s: float, period_s: float) -> bool:
    return gap_s > max(CONFIG.max_gap_s, CONFIG.isolation_period_count * period_s)
