"""The results of `mmloc diagnose` and `mmloc survey`, as JSON data and as text."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from mmloc_ros.core.findings import AccessPointStatus
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.io.input_guards import escape_control_characters
from mmloc_ros.io.output_guard import SITE_HEADER
from mmloc_ros.io.site_file import format_site
from mmloc_ros.pipeline.commissioning.diagnosis import Diagnosis
from mmloc_ros.pipeline.commissioning.survey import Survey
from mmloc_ros.report.text_table import align_columns

_LINE_WIDTH = 100
_POSITION_FORMAT = "{0[0]:.2f}, {0[1]:.2f}"
_COLUMNS = {
    "name": ("access point", "{}"),
    "rate_hz": ("rate (Hz)", "{:.1f}"),
    "detection_age_s": ("age (s)", "{:.1f}"),
    "residual_deg": ("residual (deg)", "{:.1f}"),
    "surveyed": ("surveyed (m)", _POSITION_FORMAT),
    "estimated": ("estimated (m)", _POSITION_FORMAT),
    "std_m": ("std (m)", "{:.2f}"),
    "offset_m": ("offset (m)", "{:.2f}"),
}
"""The title and the format of each column of the table of access points."""


def summarize_diagnosis(diagnosis: Diagnosis) -> dict[str, Any]:
    """JSON data of `diagnosis`, in which an unknown value is None."""
    return {
        "findings": [
            {
                "kind": finding.kind.value,
                "access_points": list(finding.access_points),
                "message": finding.message,
            }
            for finding in diagnosis.findings
        ],
        "access_points": [_summarize_access_point(item, diagnosis) for item in diagnosis.statuses],
        "availability": diagnosis.availability,
        "problem": diagnosis.problem or None,
    }


def format_diagnosis(summary: Mapping[str, Any]) -> str:
    """The result of `summarize_diagnosis` as text for a terminal."""
    lines = []
    for number, finding in enumerate(summary["findings"], start=1):
        names = f" ({', '.join(finding['access_points'])})" if finding["access_points"] else ""
        lines += [f"{number}. {finding['kind']}{names}", *_wrap_text(finding["message"], "   ")]
    if summary["problem"]:
        lines += _wrap_text(f"The check is incomplete: {summary['problem']}.")
    elif not lines:
        lines.append("No findings.")
    lines.append(f"A pose within the alert limit at {summary['availability']:.0%} of snapshots.")
    if summary["access_points"]:
        lines += ["", *_format_table(summary["access_points"])]
    return "\n".join(map(escape_control_characters, lines))


def format_survey(survey: Survey) -> str:
    """The frame of `survey` and a table of the positions that it determined."""
    rows = [
        {
            "name": name,
            "estimated": survey.site.access_points[name],
            "std_m": survey.site.get_survey_std(name),
        }
        for name, estimate in survey.estimates.items()
        if not estimate.is_ambiguous
    ]
    summary = f"{len(rows)} access points estimated in the frame of {survey.frame}"
    return "\n".join([summary, *_format_table(rows)] if rows else [summary])


def format_site_file(survey: Survey) -> str:
    """The site of `survey` as YAML, with its frame and its warnings as comments."""
    lines = [f"{SITE_HEADER}, in the frame of {survey.frame}."]
    for warning in survey.warnings:
        lines += _wrap_text(f"Warning: {warning}.", "# ")
    return "\n".join([*lines, format_site(survey.site)])


def _summarize_access_point(status: AccessPointStatus, diagnosis: Diagnosis) -> dict[str, Any]:
    surveyed_xy = diagnosis.site.access_points.get(status.name)
    estimate = diagnosis.estimates.get(status.name)
    numbers = {
        "rate_hz": status.rate_hz,
        "detection_age_s": status.detection_age_s,
        "residual_deg": math.degrees(status.residual_rad),
        "std_m": math.nan if estimate is None else estimate.std_m,
        "offset_m": math.nan,
    }
    if estimate is not None and surveyed_xy is not None:
        numbers["offset_m"] = float(compute_norm(estimate.xy - surveyed_xy))
    return {
        "name": status.name,
        "surveyed": None if surveyed_xy is None else surveyed_xy.tolist(),
        "estimated": None if estimate is None else estimate.xy.tolist(),
        **{key: value if math.isfinite(value) else None for key, value in numbers.items()},
    }


def _format_table(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """The lines of a table with those of _COLUMNS that `rows` have."""
    columns = [
        [title, *("-" if row[key] is None else template.format(row[key]) for row in rows)]
        for key, (title, template) in _COLUMNS.items()
        if key in rows[0]
    ]
    cells = [list(map(escape_control_characters, row)) for row in zip(*columns, strict=True)]
    return align_columns(cells).splitlines()


def _wrap_text(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        escape_control_characters(text),
        _LINE_WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )
