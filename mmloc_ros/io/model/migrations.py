"""Conversion of a document from each format to the next.

A migration is a pure function on the document. It uses neither the schema nor any constant of the
estimators, since those change and a released format does not.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.model.document import Document

type Renames = dict[str, str | tuple[str, Renames]]
"""By old key: the new key, or the new key and the renames within its value."""

_FORMAT_1_HEADING_COUNT = 40
_FORMAT_1_PATH_KEY_STRIDE = 128

_SITE: Renames = {
    "height": "height_m",
    "optical": ("optical", {"emitter_height": "emitter_height_m"}),
}
_ANCHORS: Renames = {
    "ap": "access_point_index",
    "virtual": "is_virtual",
    "wall": "wall_index",
    "surveyed": "surveyed_xy",
    "label": "label_index",
}
_VISIBILITY: Renames = {
    "grid": ("grid", {"cell_m": "cell_size_m", "columns": "column_count", "rows": "row_count"}),
    "detection": "detection_probability",
    "known": "confidence",
    "floor": "position_prior",
    "trust": "reliability",
}
_RECEIVER: Renames = {
    "sigma_rad": "azimuth_std_rad",
    "blur_m": "anchor_extent_m",
    "clutter": "clutter_rate",
    "fading_db": "fading_std_db",
    "view_rad": "boresight_rad",
    "half_view_rad": "half_field_of_view_rad",
    "dispersion": "autocorrelation_factor",
    "measured": "is_calibrated",
}
_KEYFRAMES: Renames = {
    "posed": "has_pose",
    "steps": "odometry_increments",
    "settled": "increment_variances",
    "pins": "pose_priors",
    "pin_information": "pose_prior_information",
    "peaks": ("detections", {"label": "label_index"}),
}
_RADIO_MAP: Renames = {
    "aps": "access_point_names",
    "labels": "path_labels",
    "anchors": ("anchors", _ANCHORS),
    "local": "conditional_covariances",
    "coverage": ("visibility", _VISIBILITY),
    "receiver": ("receiver", _RECEIVER),
    "keyframes": ("keyframes", _KEYFRAMES),
    "placed": "is_registered",
    "hold_scale": "is_scale_fixed",
}
_MMWAVE_NET: Renames = {
    "channels": ("encoder", {"table": "channel_indices"}),
    "patches": "cell_classifier",
    "passed": "skip_feature_indices",
}
_ADOA_NET: Renames = {"inputs": ("inputs", {"usual_rad": "mean_difference_rad"}), "net": "dense"}
_OPTICAL_CALIBRATION: Renames = {
    "offset_s": "time_offset_s",
    "order": "cosine_exponent_offset",
    "root": "covariance_sqrt",
    "edge": "is_leading_edge",
    "noise_a": "noise_std_a",
    "widening": "covariance_scale",
    "misfit": "model_error_fraction",
    "complete": "explains_all_samples",
}
_OPTICAL_NET: Renames = {
    "source": "method",
    "used": "photodiode_mask",
    "net": "dense",
    "knee_a": "compression_scale_a",
    "centres": "kernel_centres",
    "width_m": "kernel_width_m",
    "pattern": "reconstruction_weights",
    "usual": "novelty_threshold",
    "variance": "error_variance",
}
_RANGING: Renames = {
    "below_a": "nadir_current_a",
    "power": "cosine_exponent",
    "noise_a": "noise_std_a",
    "error": "relative_error",
}
_OPTICAL_MODEL: Renames = {
    "photodiodes": "photodiode_names",
    "calibration": ("multipath_calibration", _OPTICAL_CALIBRATION),
    "edge": ("leading_edge_calibration", _OPTICAL_CALIBRATION),
    "net": ("cir_net", _OPTICAL_NET),
    "rss_net": ("rss_net", _OPTICAL_NET),
    "ranging": ("ranging", _RANGING),
}
_MODEL: Renames = {
    "site": ("site", _SITE),
    "atlas": ("radio_map", _RADIO_MAP),
    "net": ("mmwave_net", _MMWAVE_NET),
    "paper_net": ("adoa_net", _ADOA_NET),
    "light": ("optical", _OPTICAL_MODEL),
    "tie": "output_from_map",
    "net_error_m": "net_error_std_m",
}
_SAMPLES: Renames = {
    "model": ("model", _MODEL),
    "light": ("optical", {"photodiodes": "photodiode_names"}),
}


def migrate_1_to_2(document: Document) -> Document:
    """Rename the keys, and store the constants that format 1 left implicit."""
    result: Document = _rename_keys(
        _unwrap_scalars(document), {"Model": ("model", _MODEL), "Samples": ("samples", _SAMPLES)}
    )
    model = result.get("samples", result)["model"]
    if model["radio_map"] is not None:
        keyframes = model["radio_map"]["keyframes"]
        keyframes["detections"]["mount"] = keyframes.pop("mounts")
    if model["mmwave_net"] is not None:
        model["mmwave_net"]["cell_classifier"]["heading_count"] = _FORMAT_1_HEADING_COUNT
    if model["adoa_net"] is not None:
        inputs = model["adoa_net"]["inputs"]
        indices = np.divmod(inputs.pop("paths"), _FORMAT_1_PATH_KEY_STRIDE)
        inputs["label_index"], inputs["access_point_index"] = indices
    return result


MIGRATIONS: dict[int, Callable[[Document], Document]] = {1: migrate_1_to_2}
"""By the format that each one reads."""
CURRENT_FORMAT = max(MIGRATIONS) + 1


def migrate_document(document: Document, format_version: int) -> Document:
    """Convert `document` from `format_version` to `CURRENT_FORMAT`."""
    for version in range(format_version, CURRENT_FORMAT):
        try:
            document = MIGRATIONS[version](document)
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise InputError(
                f"it does not have the structure of format {version}: {error!r}"
            ) from None
    return document


def _rename_keys(node: Any, renames: Renames) -> Any:
    if not isinstance(node, dict):
        return node
    result = {}
    for key, value in node.items():
        rename = renames.get(key, str(key))
        new_key, nested_renames = (rename, {}) if isinstance(rename, str) else rename
        result[new_key] = _rename_keys(value, nested_renames)
    return result


def _unwrap_scalars(node: Any) -> Any:
    """Format 1 stored some floats as arrays of no dimension."""
    if isinstance(node, dict):
        return {key: _unwrap_scalars(value) for key, value in node.items()}
    return node.item() if isinstance(node, np.ndarray) and node.ndim == 0 else node
