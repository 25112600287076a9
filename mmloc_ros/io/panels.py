"""The rules for antenna panels that all recording formats share.

A recording with one panel has it as the default receiver, "". With several, each needs a mount.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Measurement, Paths, Spectra, check_measurement
from mmloc_ros.core.recording import Recording
from mmloc_ros.io.input_guards import prefix_errors, quote_text


def set_panel(measurement: Measurement, panel: str) -> Measurement:
    """Return a radio measurement with `panel`, and any other measurement unchanged."""
    if isinstance(measurement, (Spectra, Paths)) and measurement.panel != panel:
        return replace(measurement, panel=panel)
    return measurement


def check_panel_mounts(panels: Collection[str], mounted: Collection[str], remedy: str) -> None:
    """Raise `InputError` if there are several `panels`, and one of them is not in `mounted`."""
    unmounted = sorted(set(panels).difference(mounted))
    if unmounted and len(panels) > 1:
        raise InputError(
            f"the panel {quote_text(unmounted[0])} has no mount, which each of the {len(panels)} "
            f"panels needs; {remedy}"
        )


def iterate_writable_measurements(recording: Recording) -> Iterator[Measurement]:
    """Yield the checked measurements. A sole panel with no mount becomes the default receiver."""
    mounted = {"", *recording.mounts.panels}
    panels: set[str] = set()
    for measurement in map(check_measurement, recording.measurements):
        if isinstance(measurement, (Spectra, Paths)):
            panels.add(measurement.panel)
        if panels <= mounted:
            yield measurement
        else:
            with prefix_errors(recording.name):
                check_panel_mounts(panels, mounted, "add it to Mounts.panels")
            yield set_panel(measurement, "")
