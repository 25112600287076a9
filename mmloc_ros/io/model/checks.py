"""Constraints between stored fields that a type and a shape cannot express.

Each check reads a record's node by its file keys, after the schema has validated the types and
shapes. A checksum shows only that a model is as it was written, not that it is usable.
"""

import dataclasses

from mmloc_ros.core.arrays import Ints
from mmloc_ros.core.settings import parse_settings
from mmloc_ros.core.site import Optics
from mmloc_ros.io.model.document import Document
from mmloc_ros.io.model.field_types import require
from mmloc_ros.mmwave.sensor.detections import MAX_ACCESS_POINTS, NO_LABEL


def check_optics(optics: Optics) -> None:
    """Each value lies in the range that a site file allows."""
    parse_settings(Optics, dataclasses.asdict(optics))


def check_site(site: Document, key_path: str) -> None:
    """Each polygon has an area."""
    for polygon in (site["outline"], *site["obstacles"]):
        is_valid = polygon is None or len(polygon) >= 3
        require(is_valid, key_path, "has a polygon with fewer than 3 vertices")


def check_visibility(visibility: Document, key_path: str) -> None:
    """There is one row for each cell of the grid."""
    cell_count = visibility["grid"]["column_count"] * visibility["grid"]["row_count"]
    require(len(visibility["confidence"]) == cell_count, key_path, f"needs {cell_count} cells")


def check_keyframes(keyframes: Document, key_path: str) -> None:
    """The scans form one snapshot for each keyframe."""
    is_first = keyframes["detections"]["is_first"]
    is_grouped = is_first[:1].all() and is_first.sum() == len(keyframes["poses"])
    require(is_grouped, f"{key_path}.detections.is_first", "does not mark one scan per keyframe")


def check_radio_map(radio_map: Document, key_path: str) -> None:
    """Names are unique, indices refer to them, and the covariance covers all anchors."""
    names, anchors = radio_map["access_point_names"], radio_map["anchors"]
    detections = radio_map["keyframes"]["detections"]
    require(len(set(names)) == len(names), key_path, "has duplicate access point names")
    require(
        len(names) <= MAX_ACCESS_POINTS, key_path, f"has over {MAX_ACCESS_POINTS} access points"
    )
    require(
        detections["valid"].shape[1] <= len(names), key_path, "has detections of no access point"
    )
    _check_range(anchors, "access_point_index", f"{key_path}.anchors", 0, len(names))
    for name, table in ("anchors", anchors), ("keyframes.detections", detections):
        label_count = len(radio_map["path_labels"])
        _check_range(table, "label_index", f"{key_path}.{name}", NO_LABEL, label_count)
    covariance, size = radio_map["covariance"], anchors["xy"].size
    require(covariance.shape == (size, size), f"{key_path}.covariance", f"is not {size} x {size}")
    require((covariance.diagonal() >= 0).all(), f"{key_path}.covariance", "has a negative variance")


def check_dense_net(net: Document, key_path: str) -> None:
    """Each layer takes the outputs of the one before."""
    require(net["weights"], key_path, "has no layers")
    input_count = len(net["weights"][0])
    for index, (weights, biases) in enumerate(zip(net["weights"], net["biases"], strict=True)):
        expected = input_count, len(biases)
        problem = f"has the shape {weights.shape}, not {expected}"
        require(weights.shape == expected, f"{key_path}.weights[{index}]", problem)
        input_count = len(biases)


def check_mmwave_net(net: Document, key_path: str) -> None:
    """The encoder, the cell classifier and the dense layers fit each other."""
    encoder, classifier = net["encoder"], net["cell_classifier"]
    order_count, channel_count, pair_size = classifier["weights"].shape
    cell_count, table = len(classifier["xy"]), encoder["channel_indices"]
    is_valid = order_count >= 2 and pair_size == 2 * cell_count > 0
    require(is_valid, f"{key_path}.cell_classifier.weights", "does not fit the cells")
    is_valid = table.shape[0] >= 1 and table.shape[1] >= 2 and table.max() == channel_count - 1
    require(is_valid, f"{key_path}.encoder", f"does not give {channel_count} channels")
    _check_range(encoder, "channel_indices", f"{key_path}.encoder", -1, channel_count)
    _check_range(net, "skip_feature_indices", key_path, 0, channel_count * order_count)
    feature_count = cell_count + 2 + channel_count + 2 * len(net["skip_feature_indices"])
    _check_position_net(net["dense"], f"{key_path}.dense", feature_count)


def check_adoa_net(net: Document, key_path: str) -> None:
    """There is one input for each path but the reference."""
    inputs = net["inputs"]
    input_count = len(inputs["label_index"]) - 1
    is_valid = len(inputs["mean_difference_rad"]) == input_count
    require(is_valid, f"{key_path}.inputs.mean_difference_rad", f"needs {input_count} values")
    _check_range(inputs, "access_point_index", f"{key_path}.inputs", 0, MAX_ACCESS_POINTS)
    _check_position_net(net["dense"], f"{key_path}.dense", input_count)


def _check_position_net(net: Document, key_path: str, input_count: int) -> None:
    is_valid = len(net["weights"][0]) == input_count and len(net["biases"][-1]) == 2
    require(is_valid, key_path, f"does not map {input_count} inputs to a position")


def _check_range(node: Document, key: str, key_path: str, start: int, stop: int) -> None:
    indices: Ints = node[key]
    is_valid = ((indices >= start) & (indices < stop)).all()
    require(is_valid, f"{key_path}.{key}", f"is out of range [{start}, {stop})")
