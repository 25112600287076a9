"""The subprocess that runs the estimator under test.

It must run on every commit since the first release, so it uses only the API of docs/python.md,
and anything newer only where the commit has it.
Each line of standard input is a JSON request; a line of standard output acknowledges it.
"""

import importlib
import json
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np

import mmloc_ros
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Paths, Spectra
from mmloc_ros.core.settings import Settings
from mmloc_ros.io.recordings import open_recording
from mmloc_ros.pipeline.assembler import Assembler
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.offline import localize, train
from mmloc_ros.pipeline.trainer import Trainer


def create_monitor():
    """The `DriveMonitor` of `mmloc diagnose`; None on a commit that has none."""
    # An editable installation can resolve a module that the commit under test lacks.
    if not Path(mmloc_ros.__file__).parent.joinpath("pipeline", "commissioning").exists():
        return None
    return importlib.import_module("mmloc_ros.pipeline.commissioning.diagnosis").DriveMonitor()


def load_recording(path: str, survey_std_m: float | None):
    """The recording in memory, with its truth, and with `survey_std_m` if the commit has it."""
    recording = open_recording(Path(path))
    if survey_std_m is not None and hasattr(recording.site, "survey_std_m"):
        recording = replace(recording, site=replace(recording.site, survey_std_m=survey_std_m))
    return replace(recording, measurements=list(recording.measurements))


def restore_messages(measurements: list, arrivals: list) -> Iterator:
    """The messages in arrival order, which CSV files do not preserve.

    Each arrival is the name of a type, a stamp, the access points, and optionally a panel.
    """
    by_key = {
        (type(entry).__name__, round(entry.time_s, 6), getattr(entry, "panel", "")): entry
        for entry in measurements
    }
    for type_name, time_s, aps, *panel in arrivals:
        message = by_key[type_name, round(time_s, 6), panel[0] if panel else ""]
        if isinstance(message, Spectra | Paths):
            rows = [row for row, ap in enumerate(message.aps) if ap in aps]
            fields = {"aps": tuple(message.aps[row] for row in rows)}
            if isinstance(message, Paths):
                fields["azimuth_rad"] = message.azimuth_rad[rows]
                fields["labels"] = tuple(message.labels[row] for row in rows)
            message = replace(message, power_db=message.power_db[rows], **fields)
        yield message


def load_input(request: dict):
    """The recording to localize, in arrival order and without its truth."""
    recording = replace(load_recording(request["recording"], request["survey_std_m"]), truth=None)
    if not request["arrivals"]:
        return recording
    arrivals = json.loads(Path(request["arrivals"]).read_text())
    return replace(recording, measurements=list(restore_messages(recording.measurements, arrivals)))


def localize_stream(recording, model, settings: Settings, on_step=None) -> Iterator:
    """Estimates from one message at a time, as a node receives them."""
    assembler, trainer = Assembler(), Trainer(settings)
    localizer = Localizer(recording.site, settings, recording.mounts)
    if model is not None:
        localizer.load(model)
    for message in recording.measurements:
        for snapshot in assembler.add(message):
            if (estimate := localizer.step(snapshot, own_fixes=False).estimate) is not None:
                yield estimate
            if on_step is not None:
                on_step(localizer, snapshot)
            if model is None and (samples := localizer.samples("robot")):
                trainer.add(samples)
                if (trained := trainer.train()) is not None:
                    localizer.offer(trained)


def run_request(request: dict) -> None:
    """Localize one recording, and save the estimates in the request's output file."""
    if request["has_panels"] and not hasattr(Spectra, "panel"):
        np.savez(request["output"], not_applicable=True)
        return
    settings = Settings(method=request["method"])
    estimates = []
    rejection = crash = ""
    monitor = create_monitor() if request["mode"] in ("live", "stream") else None
    observers = [] if monitor is None else [monitor.observe_step]
    if settings.method != "jade":
        importlib.import_module("torch")  # Otherwise the first request would be charged for it.
    start_s = time.process_time()
    try:
        recording = load_input(request)
        training_paths = [request["training"]] if request["training"] else []
        training = [load_recording(path, request["survey_std_m"]) for path in training_paths]
        if request["labels"] != "truth":
            training = [replace(entry, truth=None) for entry in training]
        start_s = time.process_time()
        model = train(training, settings, request["labels"]) if training else None
        if request["mode"] == "stream":
            estimates.extend(localize_stream(recording, model, settings, *observers))
        else:
            estimates.extend(localize(recording, model, settings, request["mode"], *observers))
    except InputError as error:
        rejection = str(error)
    except Exception:
        crash = traceback.format_exc()
    cpu_s = time.process_time() - start_s
    diagnosis = {}
    if monitor is not None and not crash:
        try:
            diagnosis["findings"] = np.array([item.kind for item in monitor.finish_drive()], str)
        except Exception:
            crash = traceback.format_exc()
    np.savez(
        request["output"],
        time_s=np.array([estimate.time_s for estimate in estimates], dtype=float),
        poses=np.reshape([estimate.pose for estimate in estimates], (-1, 3)),
        covariance=np.reshape([estimate.covariance for estimate in estimates], (-1, 3, 3)),
        cpu_s=cpu_s,
        rejection=rejection,
        crash=crash,
        **diagnosis,
    )


def main() -> None:
    if not Path(mmloc_ros.__file__).is_relative_to(sys.argv[1]):
        sys.exit(f"imported {mmloc_ros.__file__}, but expected the package in {sys.argv[1]}")
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):
            run_request(json.loads(line))
        print("done", flush=True)


if __name__ == "__main__":
    main()
