"""Antenna panels and asynchronous access points in CSV directories and bags."""

import math
from dataclasses import replace

import numpy as np
import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Mounts, Paths, Spectra
from mmloc_ros.core.recording import Recording
from mmloc_ros.io import messages
from mmloc_ros.io.bag.message_types import create_message
from mmloc_ros.io.bag.writer import BagWriter
from mmloc_ros.io.recordings import open_recording, write_recording

MOUNTS_TEXT = "sensor,x,y,yaw_deg\nfront,0.2,0,0\nrear,-0.2,0,-180\n"
PATHS_HEADER = "time,ap,panel,azimuth_deg\n"
MOUNTS = Mounts(panels={"front": np.array([0.2, 0, 0]), "rear": np.array([-0.2, 0, -math.pi])})


def write_files(directory, **texts):
    for name, text in texts.items():
        (directory / f"{name}.csv").write_text(text)
    return directory


def generate_measurements(measurement_type, stagger_s):
    """One measurement for each cycle, panel and access point, in reverse order of their names."""
    rng = np.random.default_rng(0)
    sources = [(panel, ap) for panel in ("rear", "front", "") for ap in "cba"]
    for cycle in range(5):
        for index, (panel, ap) in enumerate(sources):
            time_s = cycle / 10 + index * stagger_s
            power_db = rng.uniform(-90, -40, 3)
            if measurement_type is Paths:
                yield Paths(time_s, (ap,) * 3, rng.uniform(-3, 3, 3), power_db, ("",) * 3, panel)
            else:
                yield Spectra(time_s, (ap,), np.array([-1.0, 0, 1]), power_db[None], panel)


def list_powers(measurements):
    return sorted(
        (round(measurement.time_s, 6), measurement.panel, ap, float(np.float32(value)))
        for measurement in measurements
        for ap, power_db in zip(measurement.aps, measurement.power_db, strict=True)
        for value in np.atleast_1d(power_db)
    )


@pytest.mark.parametrize("measurement_type", [Paths, Spectra])
@pytest.mark.parametrize("stagger_s", [0, 0.011])
def test_asynchronous_input_survives_conversion(
    tmp_path, read_contents, caplog, measurement_type, stagger_s
):
    measurements = list(generate_measurements(measurement_type, stagger_s))
    recording = Recording("r", measurements, (0, 1), mounts=MOUNTS)
    for form, other_form in ("bag", "csv"), ("csv", "bag"):
        write_recording(recording, tmp_path / form, form)
        loaded = open_recording(tmp_path / form)
        assert list_powers(loaded.measurements) == list_powers(measurements)
        assert loaded.mounts.panels["rear"] == pytest.approx(MOUNTS.panels["rear"])
        write_recording(loaded, tmp_path / f"from_{form}", other_form)
    for name in "bag", "from_bag", "from_csv":
        assert read_contents(tmp_path / name) == read_contents(tmp_path / "csv")
    assert not caplog.records


def test_equal_rows_of_different_panels_are_neither_duplicates_nor_rounded_times(tmp_path):
    rows = "".join(f"{t},a,{panel},{40 * t}\n" for t in range(9) for panel in ("Rear", "/front"))
    recording = open_recording(write_files(tmp_path, paths=PATHS_HEADER + rows, mounts=MOUNTS_TEXT))
    assert [paths.panel for paths in recording.measurements] == ["front", "rear"] * 9


@pytest.mark.parametrize(
    ("mounts_text", "x_m"), [(MOUNTS_TEXT, -0.2), ("sensor,x,y,yaw_deg\nmmwave,1,0,0\n", 1)]
)
def test_a_single_panel_is_the_default_receiver(tmp_path, read_contents, mounts_text, x_m):
    write_files(tmp_path, paths=PATHS_HEADER + "0,a,rear,10\n", mounts=mounts_text)
    recording = open_recording(tmp_path)
    assert [paths.panel for paths in recording.measurements] == [""]
    assert (recording.mounts.mmwave[0], recording.mounts.panels) == (x_m, {})
    write_recording(recording, tmp_path / "bag")
    assert read_contents(tmp_path / "bag") == read_contents(tmp_path)


@pytest.mark.parametrize(("panel", "name"), [("left", "left"), ("", "mmwave")])
def test_a_panel_with_no_row_in_mounts_csv_is_named(tmp_path, panel, name):
    rows = f"0,a,front,10\n0,a,{panel},10\n"
    with pytest.raises(InputError, match=rf"the panel '{name}' has no mount.*mounts\.csv"):
        open_recording(write_files(tmp_path, paths=PATHS_HEADER + rows, mounts=MOUNTS_TEXT))


def test_an_extra_mount_is_a_silent_panel_unless_a_sensor_has_no_row(tmp_path, caplog):
    paths_text = PATHS_HEADER + "0,a,front,10\n0,a,rear,10\n"
    write_files(tmp_path, paths=paths_text, mounts=MOUNTS_TEXT + "optcal,1,0,0\n")
    assert list(open_recording(tmp_path).mounts.panels) == ["front", "rear"]
    assert "line 4: the panel 'optcal' has no measurements" in caplog.text
    with pytest.raises(InputError, match=r"line 4: .*did you mean 'optical'"):
        open_recording(write_files(tmp_path, cir="time,photodiode,0\n0,pd,1\n"))


def test_a_late_panel_that_is_not_on_tf_is_named(tmp_path):
    builder = messages.MessageBuilder(create_message)
    paths = next(generate_measurements(Paths, 0))
    with BagWriter(tmp_path / "bag") as bag:
        bag.write(messages.TF_STATIC, 0, builder.build_mounts(0, MOUNTS))
        bag.write(messages.PATHS, 0, builder.build_measurement(paths))
        late_paths = replace(paths, time_s=60.0, panel="left")
        bag.write(messages.PATHS, 60 * 10**9, builder.build_measurement(late_paths))
    with pytest.raises(InputError, match=r"'left' .* tf does not join"):
        open_recording(tmp_path / "bag")


@pytest.mark.parametrize("form", ["bag", "csv"])
def test_writers_refuse_unmounted_panels_and_malformed_measurements(tmp_path, form):
    measurements = list(generate_measurements(Paths, 0))
    with pytest.raises(InputError, match="the panel 'front' has no mount"):
        write_recording(Recording("r", measurements, (0, 1)), tmp_path / "out", form)
    malformed = replace(measurements[0], labels=())
    with pytest.raises(InputError, match=r"Paths\.labels must have length 3"):
        write_recording(Recording("r", [malformed], (0, 1)), tmp_path / "out", form)
    write_recording(Recording("r", measurements[:1], (0, 1)), tmp_path / "out", form)
    assert [paths.panel for paths in open_recording(tmp_path / "out").measurements] == [""]
