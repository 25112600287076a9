"""Deserialization of a bag's messages, which skips the invalid ones."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rosbags.serde import SerdeError

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.bag.message_types import load_typestore
from mmloc_ros.io.bag.storage import Bag
from mmloc_ros.io.canonical import NS_PER_S
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.messages import Topic, parse_stamp

_log = logging.getLogger(__name__)


class MessageDecoder:
    """Reads the messages of `bag`, and warns once for each topic that has invalid ones."""

    def __init__(self, bag: Bag) -> None:
        self.bag = bag
        self._reported_topics: set[Topic] = set()

    def convert_messages[T](
        self, topics: Iterable[Topic], convert: Callable[[Topic, Any], T]
    ) -> Iterator[tuple[Topic, float, T]]:
        """Yield the topic, the log time in s and `convert(topic, message)`, in the order logged.

        Invalid messages are skipped. A topic with no valid message raises `InputError`.
        """
        store = load_typestore()
        invalid_counts = dict.fromkeys(topics, 0)
        for topic, time_ns, data in self.bag.read_entries(invalid_counts.keys()):
            try:
                value = convert(topic, store.deserialize_cdr(data, topic.type))
            except (InputError, SerdeError, ValueError) as error:
                invalid_counts[topic] += 1
                location = f"{self.bag.path}: {topic.name} at {time_ns / NS_PER_S:.3f} s"
                if invalid_counts[topic] == self.bag.counts[topic]:
                    raise InputError(f"{location}: no message can be used: {error}") from None
                if topic not in self._reported_topics:
                    self._reported_topics.add(topic)
                    _log.warning("%s: skipping this and other bad messages: %s", location, error)
            else:
                yield topic, time_ns / NS_PER_S, value

    def read_messages(self, topics: Iterable[Topic]) -> Iterator[tuple[Topic, float, Any]]:
        """As `convert_messages`, with the deserialized messages themselves."""
        return self.convert_messages(topics, lambda _, message: message)

    def is_unstamped(self, topic: Topic) -> bool:
        """Whether the publisher of `topic` leaves its stamps at zero; logs a warning if so."""
        log_times_s = set()
        initial = itertools.islice(self.read_messages([topic]), CONFIG.zero_stamp_count)
        for _, log_time_s, message in initial:
            if parse_stamp(message.header.stamp) != 0:
                return False
            log_times_s.add(log_time_s)
        if len(log_times_s) < 2:
            return False
        _log.warning("%s: %s has no stamps; using the times of logging", self.bag.path, topic.name)
        return True
