"""Assigns a bag's topics to roles."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import check_names
from mmloc_ros.io import messages
from mmloc_ros.io.messages import Topic

ROLES = {
    "spectra": messages.SPECTRA,
    "paths": messages.PATHS,
    "cir": messages.CIR,
    "odom": messages.ODOMETRY,
    "truth": messages.TRUTH,
    "site": messages.SITE,
}

_TRUTH_TYPES = (
    messages.TRUTH.type,
    messages.ODOMETRY.type,
    "geometry_msgs/msg/PoseWithCovarianceStamped",
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BagOptions:
    """Resolves a bag's ambiguities. Each option is inferred where there is only one candidate.

    `topics` maps a role to a topic's name, or to "" for none. `base_frame` is by default the
    odometry's child frame. `emitter` selects one robot's CIRs. `odom_frame` is the odometry frame
    on /tf, for a bag with no odometry topic.
    """

    topics: Mapping[str, str] = field(default_factory=dict)
    base_frame: str | None = None
    emitter: str | None = None
    odom_frame: str | None = None


def match_topics(
    counts: Mapping[Topic, int], roles: list[str], selected_names: Mapping[str, str]
) -> dict[str, Topic]:
    """Return the topic of each role that has one: from `selected_names`, by name, or by type.

    `roles` must be in the order of ROLES, so that the sensors' namespace selects the other topics.
    """
    check_names(selected_names, ROLES, "topic role")
    named = {
        role: _find_named_topic(counts, role, name) for role, name in selected_names.items() if name
    }
    matched: dict[str, Topic] = {}
    for role in roles:
        assigned = {**named, **matched}
        if role in named:
            matched[role] = named[role]
        elif role not in selected_names:
            unassigned = [
                topic for topic in counts if counts[topic] and topic not in assigned.values()
            ]
            candidates = [topic for topic in unassigned if _is_candidate(role, topic)]
            if selected := _select_topic(candidates, role, assigned):
                matched[role] = selected
    return matched


def find_tf_topics(
    topics: Iterable[Topic], robot_topics: Collection[Topic], standard: Topic
) -> list[Topic]:
    """Return the topics like `standard` in the robot's enclosing namespaces, outermost first.

    Other namespaces are excluded because robots reuse frame names.
    """
    namespaces = {
        topic: _to_absolute_name(topic.name).removesuffix(standard.name)
        for topic in sorted(topics, key=lambda topic: len(topic.name))
        if topic.type == standard.type
        and _to_absolute_name(topic.name).endswith(f"/{standard.name}")
    }
    names = [_to_absolute_name(topic.name) for topic in robot_topics]
    enclosing = [
        topic for topic in namespaces if any(name.startswith(namespaces[topic]) for name in names)
    ]
    return list(namespaces) if len(namespaces) == 1 else enclosing


def _find_named_topic(counts: Mapping[Topic, int], role: str, name: str) -> Topic:
    topics = {_to_absolute_name(topic.name): topic for topic in counts}
    check_names([_to_absolute_name(name)], topics, "topic")
    topic = topics[_to_absolute_name(name)]
    types = _TRUTH_TYPES if role == "truth" else (ROLES[role].type,)
    if topic.type not in types:
        raise InputError(f"{topic.name} is a {topic.type}; {role} must be a {' or '.join(types)}")
    return topic


def _is_candidate(role: str, topic: Topic) -> bool:
    name = _to_absolute_name(topic.name).lower()
    if role == "site":
        return topic.type == messages.SITE.type and name.endswith(f"/{messages.SITE.name}")
    if role == "truth":
        if "truth" in name:
            return topic.type in _TRUTH_TYPES
        is_other_pose = f"/{messages.POSE.name}" in name or "goal" in name
        return topic.type == messages.TRUTH.type and not is_other_pose
    return topic.type == ROLES[role].type and not (role == "odom" and "truth" in name)


def _select_topic(
    candidates: list[Topic], role: str, assigned: Mapping[str, Topic]
) -> Topic | None:
    namespaces = {
        namespace
        for other_role, topic in assigned.items()
        if (namespace := _get_namespace(other_role, topic))
    }
    if role != "site" and namespaces - {"/"}:
        # A topic with its standard name in another namespace belongs to another robot.
        candidates = [
            topic for topic in candidates if _get_namespace(role, topic) in (*namespaces, "/", None)
        ]
    for preferred in (
        [topic for topic in candidates if _get_namespace(role, topic) in namespaces],
        [topic for topic in candidates if _get_namespace(role, topic) == "/"],
        [topic for topic in candidates if role == "truth" and "truth" in topic.name.lower()],
    ):
        if len(preferred) == 1:
            return preferred[0]
    if len(candidates) > 1:
        names = sorted(topic.name for topic in candidates)
        raise InputError(
            f"{len(names)} topics could be the {role}: {', '.join(names)}; "
            f"choose one, as in --topic {role}={names[0]}"
        )
    if candidates and role == "truth":
        _log.warning("taking %s as the truth, by its type", candidates[0].name)
    return candidates[0] if candidates else None


def _get_namespace(role: str, topic: Topic) -> str | None:
    """Return the namespace, with a final slash, if `topic` has its role's standard name."""
    name = _to_absolute_name(topic.name)
    standard = ROLES[role].name
    return name.removesuffix(standard) if name.endswith(f"/{standard}") else None


def _to_absolute_name(name: str) -> str:
    return "/" + name.removeprefix("/")
