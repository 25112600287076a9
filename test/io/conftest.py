import dataclasses
from pathlib import Path

import numpy as np
import pytest

from mmloc_ros.io.recordings import open_recording, write_recording
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import SimSettings, simulate


def _to_builtins(value):
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return type(value).__name__, _to_builtins(fields)
    if isinstance(value, dict):
        return {key: _to_builtins(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.dtype.str, np.where(np.isnan(value), None, value).tolist()
    return [_to_builtins(item) for item in value] if isinstance(value, tuple | list) else value


@pytest.fixture(scope="session")
def plain():
    """Converts dataclasses of arrays to built-in types, which `==` compares bit for bit."""
    return _to_builtins


@pytest.fixture(scope="session")
def read_contents():
    """Returns the whole content of the recording at a path, for comparison with `==`."""

    def read_recording_contents(path, **options):
        recording = open_recording(path, **options)
        parts = recording.site, recording.mounts, recording.truth, list(recording.measurements)
        return _to_builtins(parts)

    return read_recording_contents


@pytest.fixture(scope="session")
def simulated_recording():
    """A 4 s recording with both sensors, each offset from the base's origin."""
    settings = SimSettings(
        survey="plan", beams=12, optical_rate_msps=100, mmwave_x=0.2, mmwave_yaw_deg=30.5
    )
    return simulate(named_site("office"), dataclasses.replace(settings, optical_y=-0.1), 4, seed=1)


@pytest.fixture(scope="session")
def clean_directory(tmp_path_factory, simulated_recording):
    """That recording as CSV, plus labelled paths, so that every kind of file is present."""
    root = tmp_path_factory.mktemp("clean")
    write_recording(simulated_recording, root / "drive", "csv")
    settings = SimSettings(sensors="mmwave", radio="labelled")
    write_recording(simulate(named_site("office"), settings, 4, seed=1), root / "paths", "csv")
    (root / "paths/paths.csv").rename(root / "drive/paths.csv")
    return root / "drive"


@pytest.fixture(scope="session")
def shared():
    """Recordings that are kept beside the repository."""
    directory = Path(__file__).parents[3] / "shared"
    if not directory.is_dir():
        pytest.skip("the directory of external recordings, ../shared, is absent")
    return directory
