"""A trial is one case with one seed. Its cache directory holds its input and its results."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from _timing import SHARED

from mmloc_ros.core.measurements import Measurement
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.site import DEFAULT_SURVEY_STD_M
from mmloc_ros.io.recordings import write_recording
from mmloc_ros.sim.rooms import random_room
from mmloc_ros.sim.settings import parse_sim_settings
from mmloc_ros.sim.sites import named_site
from mmloc_ros.sim.world import simulate

from .cases import Case, Causes
from .faults import SimValues

TRAINING_SEED_OFFSET = 1_000_000


@dataclass(frozen=True)
class Trial:
    """A recorded case has a single trial, whose seed is unused."""

    name: str
    case: Case
    seed: int
    cache_directory: Path

    @cached_property
    def sim_values(self) -> SimValues:
        values = self.case.sim
        if callable(values):
            values = values(self.seed, self.case.duration_s)
        return {"sensors": "mmwave", "room_seed": self.seed, **values}

    @property
    def causes(self) -> Causes | None:
        causes = self.case.causes
        return causes(self.seed) if callable(causes) else causes

    @cached_property
    def directory(self) -> Path:
        """Named by all that decides the estimates, so that an edited case is run again."""
        case = self.case
        key = [case.method, case.mode]
        if case.recording:
            key.append(hash_directory(self.recording_path))
        else:
            key += [self.sim_values, case.site, case.duration_s]
        if case.access_point_count:
            key.append(case.access_point_count)
        if case.training is not None:
            key += [case.training, case.training_duration_s, case.labels]
        if case.training_recording:
            key += [hash_directory(SHARED / case.training_recording), case.labels]
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:12]
        return self.cache_directory / "trials" / self.name / f"{self.seed}-{digest}"

    @property
    def recording_path(self) -> Path:
        return SHARED / self.case.recording if self.case.recording else self.directory / "recording"

    @property
    def has_panels(self) -> bool:
        return parse_sim_settings(self.sim_values).panels > 1

    def create_request(self) -> dict[str, object]:
        """The worker's request. Writes the input files unless they are cached."""
        case = self.case
        if not self.directory.exists():
            with create_atomically(self.directory) as directory:
                directory.mkdir()
                if not case.recording:
                    self._write_input(directory)
        arrivals = self.directory / "arrivals.json"
        training = self.directory / "training"
        if case.training_recording:
            training = SHARED / case.training_recording
        survey_std_m = parse_sim_settings(self.sim_values).stated_survey_std_m
        return {
            "recording": str(self.recording_path),
            "arrivals": str(arrivals) if arrivals.exists() else "",
            "training": str(training) if training.exists() else "",
            "method": case.method,
            "mode": case.mode,
            "labels": case.labels,
            "has_panels": self.has_panels,
            "survey_std_m": None if case.recording else survey_std_m,
        }

    def _write_input(self, directory: Path) -> None:
        case = self.case
        recording = self._simulate_recording(self.sim_values, case.duration_s, self.seed)
        write_recording(recording, directory / "recording", "csv")
        if case.mode == "stream":
            arrivals = list(map(_describe_message, recording.measurements))
            (directory / "arrivals.json").write_text(json.dumps(arrivals))
        if case.training is not None:
            values = {**self.sim_values, **case.training}
            seed = self.seed + TRAINING_SEED_OFFSET
            training = self._simulate_recording(values, case.training_duration_s, seed)
            write_recording(training, directory / "training", "csv")

    def _simulate_recording(self, values: SimValues, duration_s: float, seed: int) -> Recording:
        """The site's `survey_std_m` goes in the request, since earlier commits refuse that key."""
        case = self.case
        if case.site:
            site = named_site(case.site)
        else:
            site = random_room(np.random.default_rng(self.seed), None, case.access_point_count)
        recording = simulate(site, parse_sim_settings(values), duration_s, seed)
        return replace(recording, site=replace(recording.site, survey_std_m=DEFAULT_SURVEY_STD_M))


def _describe_message(message: Measurement) -> list[object]:
    """The type's name, the stamp, the access points, and the panel if the message names one."""
    description = [type(message).__name__, message.time_s, getattr(message, "aps", ())]
    if panel := getattr(message, "panel", ""):
        description.append(panel)
    return description


def hash_directory(directory: Path, pattern: str = "*") -> str:
    """A digest of the names and contents of the files that match `pattern`, recursively."""
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, directory.rglob(pattern))):
        digest.update(f"{path.relative_to(directory)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:12]


@contextmanager
def create_atomically(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` on success, unless a concurrent run has created it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        temporary_path = Path(directory) / path.name
        yield temporary_path
        if not path.exists():
            temporary_path.rename(path)
