"""Summaries of a bag, a CSV recording or a model, as JSON data and as text."""

import logging
import math
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmloc_ros.core import geometry
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir, Paths, Spectra
from mmloc_ros.core.site import Site
from mmloc_ros.io import messages
from mmloc_ros.io.bag.parts import is_storage_name
from mmloc_ros.io.canonical import NS_PER_S
from mmloc_ros.io.csv.reader import CsvMeasurements
from mmloc_ros.io.input_guards import escape_control_characters
from mmloc_ros.io.recordings import is_bag, open_recording

if TYPE_CHECKING:
    from mmloc_ros.pipeline.model import Model

_log = logging.getLogger(__name__)


def summarize_path(path: Path) -> dict[str, Any]:
    """JSON data that describes `path`. Its `kind` is "bag", "csv" or "model"."""
    if path.is_file() and not is_storage_name(path.name):
        # Importing the estimators doubles the start-up time, and a bag does not need them.
        from mmloc_ros.io.model_file import is_model, load_model

        if is_model(path):
            return summarize_model(load_model(path))
    if not is_bag(path):
        return _summarize_csv_recording(path)
    try:
        return _summarize_bag(path)
    except InputError:
        if path.is_dir() or is_storage_name(path.name):
            raise
        raise InputError(f"{path}: is neither a model nor a bag") from None


def summarize_model(model: "Model") -> dict[str, Any]:
    """JSON data with the model's estimators, and its map in the output frame."""
    atlas = model.atlas
    anchors = []
    walls = []
    if atlas is not None:
        xy = geometry.transform_points(model.tie, atlas.xy).tolist()
        anchors = [
            {"ap": atlas.access_point_names[ap], "x": x, "y": y, "virtual": bool(virtual)}
            for ap, virtual, (x, y) in sorted(
                zip(atlas.access_point_index, atlas.virtual, xy, strict=True)
            )
        ]
        walls = geometry.transform_points(model.tie, atlas.walls).reshape(-1, 4).tolist()
    tie_x, tie_y, tie_yaw_rad = model.tie.tolist()
    parts = {"map": atlas, "net": model.net, "paper-net": model.paper_net, "optical": model.optical}
    return {
        "kind": "model",
        "frame": model.frame,
        "tie": {"x": tie_x, "y": tie_y, "yaw_deg": math.degrees(tie_yaw_rad)},
        "parts": [name for name, part in parts.items() if part is not None],
        "keyframes": 0 if atlas is None else len(atlas.keyframes.poses),
        "site": _summarize_site(model.site),
        "anchors": anchors,
        "walls": walls,
    }


def format_model_line(model: "Model") -> str:
    """The model's estimators and the size of its map, in one line."""
    summary = summarize_model(model)
    counts = f"{len(summary['anchors'])} anchors, {len(summary['walls'])} walls"
    return f"{', '.join(summary['parts'])}; {counts}"


def format_summary(summary: dict[str, Any]) -> str:
    """The summary as text for a terminal, with control characters escaped."""
    lines = []
    for key, value in summary.items():
        if key in ("anchors", "walls") or (isinstance(value, dict) and key != "types"):
            lines.append(f"{key}:" if value else f"{key}: none")
            lines += [f"  {row}".rstrip() for row in _format_rows(summary, key)]
        elif key != "types":
            lines.append(f"{key}: {_format_value(value)}")
    return "\n".join(map(escape_control_characters, lines))


def _format_rows(summary: dict[str, Any], key: str) -> list[str]:
    value = summary[key]
    if key == "topics":
        width = max(map(len, value), default=0)
        return [
            f"{name:<{width}} {count:>9}  {summary['types'][name]}" for name, count in value.items()
        ]
    if key == "anchors":
        return list(map(_format_anchor, value))
    if key == "walls":
        return ["({:.2f}, {:.2f}) to ({:.2f}, {:.2f})".format(*wall) for wall in value]
    return [f"{name}: {_format_value(item)}" for name, item in value.items()]


def _format_anchor(anchor: dict[str, Any]) -> str:
    text = "{ap:<8} {x:9.3f} {y:9.3f}".format(**anchor)
    return f"{text}  virtual" if anchor["virtual"] else text


def _summarize_bag(path: Path) -> dict[str, Any]:
    from mmloc_ros.io.bag.storage import Bag

    bag = Bag(path)
    counts: Counter[str] = Counter()
    for topic, count in sorted(bag.counts.items()):
        counts[topic.name] += count
    return {
        "kind": "bag",
        "start_s": bag.span_ns[0] / NS_PER_S,
        "duration_s": (bag.span_ns[1] - bag.span_ns[0]) / NS_PER_S,
        "topics": dict(counts),
        "types": {topic.name: topic.type for topic in sorted(bag.counts)},
    }


def _summarize_csv_recording(path: Path) -> dict[str, Any]:
    recording = open_recording(path, truth=False)
    assert isinstance(recording.measurements, CsvMeasurements)
    streams = recording.measurements.by_type
    counts = {messages.TOPIC_BY_TYPE[kind]: len(stream.time_s) for kind, stream in streams.items()}

    def get_device_names(*kinds: type) -> list[str]:
        return sorted({name for kind in streams.keys() & kinds for name in streams[kind].devices})

    try:
        if truth := open_recording(path, site=Site(), measurements=False).truth:
            counts[messages.TRUTH] = len(truth.time_s)
    except InputError as error:
        _log.warning("%s", error)
    return {
        "kind": "csv",
        "start_s": recording.span_s[0],
        "duration_s": round(recording.span_s[1] - recording.span_s[0], 6),
        "topics": {f"/{topic.name}": count for topic, count in sorted(counts.items())},
        "types": {f"/{topic.name}": topic.type for topic in sorted(counts)},
        "access_points": get_device_names(Spectra, Paths),
        "photodiodes": get_device_names(Cir),
        "site": _summarize_site(recording.site),
    }


def _summarize_site(site: Site) -> dict[str, Any]:
    return {
        "walls": len(site.walls),
        "access_points": list(site.access_points),
        "photodiodes": list(site.photodiodes),
    }


def _format_value(value: object) -> str:
    return (", ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)
