"""The frame tree of a bag, and the inference of its odometry and base frames."""

import math
from collections.abc import Collection

from mmloc_ros.io.bag.decoding import MessageDecoder
from mmloc_ros.io.bag.topics import BagOptions, find_tf_topics
from mmloc_ros.io.config import CONFIG
from mmloc_ros.io.frames import FrameTree, normalize_frame_id
from mmloc_ros.io.messages import TF, TF_STATIC, Frames, Topic


def read_frame_tree(
    decoder: MessageDecoder, robot_topics: Collection[Topic]
) -> tuple[FrameTree, list[Topic]]:
    """Return the static links with each moving link's first value, and the latter's topics."""
    counts = decoder.bag.counts
    nonempty_topics = [topic for topic, count in counts.items() if count]
    # Moving links are not merged across namespaces, where equal names are different robots.
    tf_topics = find_tf_topics(nonempty_topics, robot_topics, TF)[-1:]
    links = []
    end_s = math.inf
    for _, log_time_s, message in decoder.read_messages(tf_topics):
        end_s = min(end_s, log_time_s + CONFIG.tf_preview_s)
        if log_time_s > end_s:
            break
        links += message.transforms
    tree = FrameTree()
    for link in reversed(links):
        if normalize_frame_id(link.header.frame_id) != Frames.map:
            tree.add_link(link, is_static=False)
    for topic in find_tf_topics(counts, robot_topics, TF_STATIC):
        for _, _, message in decoder.read_messages([topic]):
            tree.add_message(message)
    return tree, tf_topics


def infer_frames(
    tree: FrameTree, sensor_frame: str | None, odometry_child_frame: str, options: BagOptions
) -> Frames:
    """Return the frames in `options`; by default the standard ones, or the sensor's ancestors."""
    ancestors = [] if sensor_frame is None else tree.get_ancestors(sensor_frame)
    odom = options.odom_frame
    if odom is None:
        odom = _infer_odom_frame(tree, ancestors)
    odom = normalize_frame_id(odom)
    base = options.base_frame
    if base is None:
        base = odometry_child_frame or _infer_base_frame(tree, ancestors, odom)
    return Frames(odom=odom, base=normalize_frame_id(base))


def _infer_odom_frame(tree: FrameTree, ancestors: list[str]) -> str:
    """Only a frame with "odom" in its name qualifies: another may hold the ground truth."""
    candidates = [frame for frame in ancestors[1:] if "odom" in frame.lower()]
    if candidates and not tree.has_frame(Frames.odom):
        return candidates[-1]
    return Frames.odom


def _infer_base_frame(tree: FrameTree, ancestors: list[str], odom: str) -> str:
    """Without base_link, take the first frame above the sensor whose link is on /tf."""
    if tree.has_frame(Frames.base) or odom not in ancestors[1:]:
        return Frames.base
    below_odom = ancestors[: ancestors.index(odom)]
    return next((frame for frame in below_odom if not tree.is_static(frame)), below_odom[-1])
