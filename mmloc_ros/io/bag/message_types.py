"""The message types of bags, without a ROS installation."""

import functools
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from mmloc_ros.core.resources import get_resource_path


@functools.cache
def load_typestore() -> Typestore:
    """Return ROS 2's standard message types, and this package's."""
    store = get_typestore(Stores.ROS2_JAZZY)
    for path in sorted(get_resource_path("msg").glob("*.msg")):
        text = path.read_text(encoding="utf-8")
        store.register(get_types_from_msg(text, f"mmloc_ros/msg/{path.stem}"))
    return store


def create_message(type_name: str, /, **fields: Any) -> Any:
    """Create a message that the typestore can serialize."""
    return load_typestore().types[type_name](**fields)
