"""Groups the mmWave messages of sources that report at their own times into one cycle."""

import math
from collections import deque
from dataclasses import dataclass, field

from mmloc_ros.core.measurements import Paths, Source, Spectra
from mmloc_ros.pipeline.input.config import CONFIG, SAME_TIME_S
from mmloc_ros.pipeline.input.stream_buffers import StreamRateEstimator


@dataclass(eq=False)
class _Channel:
    """Sources that share their messages. A synchronous receiver is one channel."""

    rate: StreamRateEstimator = field(default_factory=StreamRateEstimator)
    recent_stamps_s: deque[float] = field(default_factory=lambda: deque(maxlen=64))

    def is_active(self, time_s: float) -> bool:
        """Whether it has a known rate, and has not timed out at `time_s`."""
        return time_s - self.rate.last_stamp_s <= self.rate.timeout_s < math.inf


@dataclass(frozen=True)
class ReportGroup:
    """Messages for one snapshot, and the active sources that have no message among them."""

    messages: list[Spectra | Paths]
    idle_sources: frozenset[Source]


class ReportGrouper:
    """Collects messages until every channel that is due within `max_cycle_s` has reported."""

    def __init__(self) -> None:
        self._channels: dict[Source, _Channel] = {}
        self._messages: list[Spectra | Paths] = []
        self._reported: set[_Channel] = set()
        self._start_s = math.inf
        self.newest_s = -math.inf
        """The newest stamp in the open group."""

    def is_repeated(self, message: Spectra | Paths) -> bool:
        """Whether one of the message's sources has an added message with its stamp."""
        channels = {self._channels.get((message.panel, name)) for name in message.aps}
        return any(
            abs(stamp_s - message.time_s) <= SAME_TIME_S
            for channel in channels
            if channel is not None and message.time_s <= channel.rate.last_stamp_s + SAME_TIME_S
            for stamp_s in channel.recent_stamps_s
        )

    def _register_message(self, message: Spectra | Paths) -> _Channel:
        sources = [(message.panel, name) for name in dict.fromkeys(message.aps)]
        known = (self._channels[source] for source in sources if source in self._channels)
        channel = next(known, None) or _Channel()
        channel.rate.add_stamp(message.time_s)
        channel.recent_stamps_s.append(message.time_s)
        if len(self._channels) > CONFIG.max_pending_count**2:
            self._channels.clear()  # Bounds the memory under ever new names.
        self._channels.update(dict.fromkeys(sources, channel))
        return channel

    def add_message(self, message: Spectra | Paths, is_late: bool = False) -> None:
        """Add to the open group. A late message does not start the group's cycle."""
        if is_late and len(self._messages) >= CONFIG.max_pending_count:
            return
        self._messages.append(message)
        self.newest_s = max(self.newest_s, message.time_s)
        if not is_late:
            self._start_s = min(self._start_s, message.time_s)
        self._reported.add(self._register_message(message))

    def is_in_next_cycle(self, time_s: float) -> bool:
        """Whether `time_s` is too late for the open group."""
        return time_s > self._start_s + CONFIG.max_cycle_s

    @property
    def is_complete(self) -> bool:
        """Whether no further message is expected for the open group."""
        return not any(
            channel.is_active(self.newest_s)
            and not self.is_in_next_cycle(channel.rate.next_stamp_s)
            for channel in set(self._channels.values()) - self._reported
        )

    def take_group(self) -> ReportGroup:
        """Close the open group, and start an empty one."""
        idle_sources = frozenset(
            source
            for source, channel in self._channels.items()
            if channel not in self._reported and channel.is_active(self.newest_s)
        )
        group = ReportGroup(self._messages, idle_sources)
        self._messages, self._reported = [], set()
        self._start_s, self.newest_s = math.inf, -math.inf
        return group
