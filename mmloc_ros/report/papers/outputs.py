"""Atomic output of an experiment's figures and tables."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from mmloc_ros.io.output_guard import (
    CREATOR,
    PICTURE,
    OutputKind,
    check_replaceable,
    replace_output,
)

SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": CREATOR}},
    ".svg": {"metadata": {"Creator": CREATOR}},
    ".pdf": {"metadata": {"Creator": CREATOR}},
    ".jpg": {"pil_kwargs": {"comment": CREATOR}},
    ".jpeg": {"pil_kwargs": {"comment": CREATOR}},
}
"""By suffix, the arguments of `savefig` that store the mark which `PICTURE` matches."""

_KEY_COLUMN_COUNT = 4
"""This many leading columns identify a table as an earlier output."""
_MMWAVE_COLUMNS = "room,noise_deg,samples,method"
_OPTICAL_COLUMNS = "photodiodes,rate_msps,width_ns,energy_uj"
_PAPER_TABLES = {
    "mmwave": {
        "fig3_rooms": "room,x,y,virtual",
        "fig4_methods": _MMWAVE_COLUMNS,
        "fig5_path": "method,walk,point,x",
        "fig6_labels": _MMWAVE_COLUMNS,
        "fig7_samples": _MMWAVE_COLUMNS,
        "table2_search": "noise_deg,labels,node_factor,dropout",
    },
    "optical": {
        "fig1_responses": "pulse,photodiode,delay_ns,current_a",
        "fig3_learning": _OPTICAL_COLUMNS,
        "fig4_energy": _OPTICAL_COLUMNS,
        "fig5_resolution": _OPTICAL_COLUMNS,
        "scaling": _OPTICAL_COLUMNS,
        "headlines": "case,published_cm,method_cm,longer_cm",
    },
}


def check_paper_outputs(output_directory: Path, paper: str) -> None:
    """Raise `InputError` unless `mmloc reproduce` may write each table and figure of `paper`."""
    for stem, key_columns in _PAPER_TABLES[paper].items():
        kind = OutputKind.from_csv_header("table", key_columns)
        check_replaceable(output_directory / f"{stem}.csv", kind)
        check_replaceable(output_directory / f"{stem}.png", PICTURE)


@contextmanager
def create_figure(path: Path, width_in: float, height_in: float) -> Iterator[Figure]:
    """Yield an empty figure, and save it to `path` when the block ends."""
    canvas = Figure(figsize=(width_in, height_in), dpi=110, layout="constrained")
    yield canvas
    suffix = path.suffix.lower()
    with replace_output(path, PICTURE) as temporary_path:
        canvas.savefig(temporary_path, format=suffix[1:], **SAVE_OPTIONS[suffix])


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write `rows` as CSV, with the first row's keys as the header."""
    kind = OutputKind.from_csv_header("table", ",".join(list(rows[0])[:_KEY_COLUMN_COUNT]))
    with (
        replace_output(path, kind) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow(
                {
                    key: f"{value:.5g}" if isinstance(value, float) else value
                    for key, value in row.items()
                }
            )
