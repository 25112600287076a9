"""Files as other tools export them give the same measurements as clean ones, or a clear error."""

import csv
import math
import shutil
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir, Paths, RadioReport, Snapshot, Spectra
from mmloc_ros.core.site import Site, match_device_names, match_site_names, match_snapshot_names
from mmloc_ros.io.poses import read_poses
from mmloc_ros.io.recordings import is_part_of, open_recording, write_recording

PATHS_HEADER = "time,ap,azimuth_deg\n"
UNIX_OFFSET_S = Decimal("1700000000.123")


def read_rows(path):
    return list(csv.reader(path.read_text().splitlines()))


def write_rows(path, rows, delimiter=","):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def copy_with_times(source, target, title, format_time, delimiter=","):
    shutil.copytree(source, target)
    for path in target.glob("*.csv"):
        header, *rows = read_rows(path)
        if header[0] == "time":
            times_s = [round(Decimal(row[0]), 3) + UNIX_OFFSET_S for row in rows]
            rows = [[format_time(t), *row[1:]] for t, row in zip(times_s, rows, strict=True)]
            write_rows(path, [[title, *header[1:]], *rows], delimiter)
    return target


def format_iso(time_s, zone=UTC, separator="T"):
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    return (
        (epoch + timedelta(milliseconds=int(time_s * 1000))).astimezone(zone).isoformat(separator)
    )


TIME_FORMATS = {
    "ms by magnitude": ("time", lambda t: int(t * 10**3)),
    "us by magnitude": ("timestamp", lambda t: int(t * 10**6)),
    "ns by magnitude": ("%time", lambda t: int(t * 10**9)),
    "ms by header": ("time_ms", lambda t: t * 10**3),
    "us by header": ("Time (\N{MICRO SIGN}s)", lambda t: int(t * 10**6)),
    "ns by header": ("#timestamp [ns]", lambda t: int(t * 10**9)),
    "ISO with Z": ("time", lambda t: format_iso(t).replace("+00:00", "Z")),
    "ISO with offset": ("Timestamp", lambda t: format_iso(t, timezone(timedelta(hours=-5.5)))),
    "ISO without zone": ("datetime", lambda t: format_iso(t, separator=" ")[:-6]),
    "year first with slashes": ("time", lambda t: format_iso(t).replace("-", "/")),
    "ISO with comma": ("time", lambda t: format_iso(t).replace(".", ",")),
}


@pytest.mark.parametrize("name", TIME_FORMATS)
def test_each_time_format_gives_the_bits_of_seconds(
    name, clean_directory, tmp_path, read_contents, plain
):
    expected = copy_with_times(clean_directory, tmp_path / "seconds", "time", str)
    exported = copy_with_times(clean_directory, tmp_path / "exported", *TIME_FORMATS[name])
    assert read_contents(exported) == read_contents(expected)
    assert plain(read_poses(exported / "truth.csv")) == plain(read_poses(expected / "truth.csv"))


@pytest.mark.parametrize("suffix", ["csv", "tum"])
def test_nanoseconds_are_rounded_once(tmp_path, suffix):
    times_ns = (
        1_700_000_000 * 10**9 + np.random.default_rng(0).integers(10**12, size=300)
    ).tolist()
    header, row = ("time,x,y\n", "{},0,0\n") if suffix == "csv" else ("", "{} 0 0 0 0 0 0 1\n")
    iso_times = [f"{np.datetime64(time_ns, 'ns')}Z" for time_ns in times_ns]
    for cells in times_ns, iso_times:
        (path := tmp_path / f"poses.{suffix}").write_text(header + "".join(map(row.format, cells)))
        assert read_poses(path).time_s.tolist() == [time_ns / 10**9 for time_ns in times_ns]


def test_a_unit_in_the_header_applies_to_times_from_any_origin(tmp_path):
    (tmp_path / "paths.csv").write_text("Time [ms];ap;azimuth_deg\n0;a;10\n100,5;a;20\n")
    assert [item.time_s for item in open_recording(tmp_path).measurements] == [0, 0.1005]


@pytest.mark.parametrize(
    "titles",
    [
        ["qx", "qy", "qz", "qw"],
        [f"pose.pose.orientation.{axis}" for axis in "xyzw"],
        [None, None, "Quat Z", "Quat W"],
    ],
    ids=["short", "ROS", "planar"],
)
def test_a_quaternion_replaces_yaw(titles, clean_directory, tmp_path, read_contents, plain):
    exported = shutil.copytree(clean_directory, tmp_path / "exported")
    columns = [index for index, title in enumerate(titles) if title]
    for name in "odom.csv", "truth.csv", "mounts.csv":
        header, *rows = read_rows(exported / name)
        for row in rows:
            quaternion = Rotation.from_euler("z", float(row.pop()), degrees=True).as_quat()
            row.extend((-2 * quaternion[columns]).tolist())
        write_rows(exported / name, [[*header[:3], *filter(None, titles)], *rows])
    assert read_contents(exported) == read_contents(clean_directory)
    expected_poses = read_poses(clean_directory / "truth.csv")
    assert plain(read_poses(exported / "truth.csv")) == plain(expected_poses)


def test_yaw_ignores_roll_and_pitch_and_a_missing_component_drops_the_row(tmp_path):
    x, y, z, w = Rotation.from_euler("ZYX", [40, 15, -20], degrees=True).as_quat()
    (tmp_path / "odom.csv").write_text(
        f"time,x,y,qw,qx,qy,qz\n0,1,2,{w},{x},{y},{z}\n1,1,2,,0,0,0\n"
    )
    (odometry,) = open_recording(tmp_path).measurements
    assert odometry.odom_from_base == pytest.approx([1, 2, math.radians(40)])


@pytest.mark.parametrize("title", ["Power (dBm)", "power", "rssi", "RSSI [dBm]", "snr", "SNR_dB"])
def test_each_power_title_is_read(tmp_path, title, caplog):
    (tmp_path / "paths.csv").write_text(f"time,ap,azimuth_deg,{title}\n0,a,10,-70\n0,a,90,-50\n")
    (paths,) = open_recording(tmp_path).measurements
    assert paths.power_db.tolist() == [-50, -70]
    assert not caplog.records


def test_standard_titles_take_precedence_and_the_rest_are_named(tmp_path, caplog):
    (tmp_path / "paths.csv").write_text(
        ",timestamp,time,ap,azimuth_deg,snr,rssi,Power (mW),\n0,5,1,a,10,20,-70,1e-7,\n"
    )
    (tmp_path / "odom.csv").write_text("time,x,y,qz,qw,yaw_deg\n1,0,0,0,1,90\n")
    odometry, paths = open_recording(tmp_path).measurements
    assert (paths.time_s, paths.power_db[0], odometry.odom_from_base[2]) == (1, -70, math.pi / 2)
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "ignoring the columns 'qz', 'qw'",
        "ignoring the columns 1 (untitled), 'timestamp', 'snr', 'Power (mW)'",
    ]


def test_clean_files_give_no_warning(clean_directory, tmp_path, caplog):
    open_recording(clean_directory)
    (tmp_path / "poses.csv").write_text("time,x,y,yaw_deg,source\n0,0,0,0,jade\n")
    read_poses(tmp_path / "poses.csv")
    assert not caplog.records


def test_alternative_file_names_are_read_and_protected(clean_directory, tmp_path, read_contents):
    exported = shutil.copytree(clean_directory, tmp_path / "exported")
    names = {"odom.csv": "Odometry.csv", "site.yaml": "site.yml", "truth.csv": "ground_truth.csv"}
    for standard, alternative in names.items():
        assert is_part_of((exported / standard).rename(exported / alternative), exported)
    assert read_contents(exported) == read_contents(clean_directory)


def test_ignored_csv_files_are_named(tmp_path, caplog):
    for name in "imu.csv", "odometry.csv", "paths.csv.gz", "._odom.csv", "notes.txt":
        (tmp_path / name).write_text("not a table")
    (tmp_path / "odom.csv").write_text("time,x,y,yaw_deg\n0,0,0,0\n")
    assert len(list(open_recording(tmp_path).measurements)) == 1
    (message,) = caplog.messages
    assert "ignoring 'imu.csv', 'odometry.csv', 'paths.csv.gz';" in message


def test_device_names_match_the_site_in_any_case(clean_directory, tmp_path, read_contents):
    exported = shutil.copytree(clean_directory, tmp_path / "exported")
    for name in "spectra.csv", "paths.csv", "cir.csv":
        header, *rows = read_rows(exported / name)
        for row in rows[1::3]:
            row[1] = f" {row[1].upper()}\N{NO-BREAK SPACE}"
        write_rows(exported / name, [header, *rows])
    assert read_contents(exported) == read_contents(clean_directory)
    (exported / "site.yaml").unlink()
    assert read_contents(exported, site=open_recording(clean_directory).site) == read_contents(
        clean_directory
    )


def test_an_exact_device_name_takes_precedence_and_an_ambiguous_one_is_refused():
    known_names = ["hall", "HALL", "Lab"]
    assert match_device_names(["HALL", "hall ", "lab", "x"], known_names) == (
        *("HALL", "hall", "Lab", "x"),
    )
    with pytest.raises(InputError, match="'Hall' is ambiguous: it matches 'hall' and 'HALL'"):
        match_device_names(["Hall"], known_names)


def test_renamed_snapshots_and_sites_equal_clean_ones(plain):
    axis, values = np.array([0.0, 1.0]), np.array([[1.0, 2.0], [3.0, 4.0]])
    typed, known = ("B ", "a"), ("a", "b")
    for radio, expected in (
        (Spectra(0, typed, axis, values[::-1]), Spectra(0, known, axis, values)),
        (
            Paths(0, typed, axis[::-1], -axis[::-1], ("q", "p")),
            Paths(0, known, axis, -axis, ("p", "q")),
        ),
    ):
        snapshot = Snapshot(0, (RadioReport(radio),), Cir(0, typed, axis, values[::-1]))
        renamed = match_snapshot_names(snapshot, known, known)
        clean = Snapshot(0, (RadioReport(expected),), Cir(0, known, axis, values))
        assert plain(renamed) == plain(clean)
    site = Site(access_points={"B": axis}, photodiodes={"A": axis, "a": -axis})
    assert plain(match_site_names(site, known, known)) == plain(
        replace(site, access_points={"b": axis})
    )


def write_spectra(directory, titles):
    write_rows(directory / "spectra.csv", [["time", "ap", *titles], [0, "a", *range(len(titles))]])


@pytest.mark.parametrize("titles", [range(64), range(1, 33), [*range(31), *range(59, 64)]])
def test_sector_indices_are_refused_with_the_way_to_write_degrees(tmp_path, titles):
    write_spectra(tmp_path, titles)
    with pytest.raises(InputError, match=r"spectra.csv: line 1: .*sector indices.*0deg, 1deg"):
        open_recording(tmp_path)


@pytest.mark.parametrize("titles", [[f"{i}deg" for i in range(64)], range(360), range(0, 64, 2)])
def test_unambiguous_degrees_are_read_and_survive_conversion(tmp_path, titles, read_contents):
    write_spectra(tmp_path, titles)
    (spectra,) = open_recording(tmp_path).measurements
    assert len(spectra.azimuth_rad) == len(titles)
    write_recording(open_recording(tmp_path), tmp_path / "copy", "csv")
    assert read_contents(tmp_path / "copy") == read_contents(tmp_path)


def test_cir_titles_that_may_be_sample_indices_give_a_warning(tmp_path, caplog):
    (tmp_path / "cir.csv").write_text("time,photodiode,0,1,2\n0,a,1,2,3\n")
    (cir,) = open_recording(tmp_path).measurements
    assert cir.delay_s.tolist() == [0, 1e-9, 2e-9]
    assert "sample indices" in caplog.text


def write_paths(directory, rate_hz, ap_count, format_time, seed):
    """20 s of six slowly turning paths for each access point, with 1 degree of noise."""
    rng = np.random.default_rng(seed)
    start_deg = rng.uniform(-180, 180, (ap_count, 6))
    rows = [
        [format_time(1.7e9 + time_s), f"ap{ap}", azimuth_deg + 3 * time_s + rng.normal()]
        for time_s in (np.arange(20 * rate_hz) / rate_hz).tolist()
        for (ap, _), azimuth_deg in np.ndenumerate(start_deg)
    ]
    write_rows(directory / "paths.csv", [["time", "ap", "azimuth_deg"], *rows])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rate_hz", "ap_count"), [(10, 1), (10, 3), (2, 3)])
def test_rounded_path_times_are_refused_and_exact_seconds_are_not(
    tmp_path, rate_hz, ap_count, seed
):
    for format_time in round, "{:.8E}".format, lambda time_s: format_iso(round(time_s)):
        write_paths(tmp_path, rate_hz, ap_count, format_time, seed)
        with pytest.raises(InputError, match=r"paths.csv: all times are whole seconds.*rounded"):
            open_recording(tmp_path)
    write_paths(tmp_path, 1, ap_count, round, seed)
    assert len(list(open_recording(tmp_path).measurements)) == 20


def test_whole_seconds_that_are_written_with_decimals_only_warn(tmp_path, caplog):
    write_paths(tmp_path, 10, 1, lambda time_s: float(int(time_s)), seed=0)
    assert len(list(open_recording(tmp_path).measurements)) == 20
    assert "were the times rounded" in caplog.text


@pytest.mark.parametrize("name", ["nist_lroom", "wsr"])
def test_real_paths_at_whole_seconds_are_not_reported_as_rounded(shared, name, caplog):
    assert list(open_recording(shared / "recordings" / name).measurements)
    assert "rounded" not in caplog.text


def test_rounded_pose_times_are_refused(tmp_path):
    write_rows(tmp_path / "poses.csv", [["time", "x", "y"], *([i // 10, i, 0] for i in range(50))])
    with pytest.raises(InputError, match="whole seconds, with about 10 different poses each"):
        read_poses(tmp_path / "poses.csv")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("paths", "1700000000000,a,1\n1700000000.1,a,1\n", "differ in unit"),
        ("paths", "2024-01-31T12:00:00Z,a,1\n2024-01-31T12:00:01,a,1\n", "time zone"),
        ("paths", "01/02/2024 12:00:00,a,1\n", "line 2, column 'time': .* ISO 8601"),
        ("paths", "2024-02-30T12:00:00,a,1\n", "line 2, column 'time': '2024-02-30"),
        ("paths", "1700000000000,a,1\n1700100000000,a,1\n", "is ambiguous.*time_ns"),
        ("paths", "time_s,ap,azimuth_deg\n1700000000000,a,1\n", "line 2: .*not in seconds"),
        ("paths", "time,ap,azimuth_deg,power\n0,a,1,1e-6\n0,a,90,1e-7\n", "'power' look linear"),
        ("paths", "45304.5000011574,a,1\n45304.5000023148,a,1\n", "serial date"),
        ("paths", '0,a,1\n"1,700,000,000.1",a,1\n', "line 3.*no thousands separator"),
        ("odom", "time,x,y,yaw\n0,0,0,0\n", "qx,qy,qz,qw may replace yaw_deg"),
        ("odom", "time,x,y,qx,qz,qw\n0,0,0,0,0,1\n", "line 1: .*both 'qx' and 'qy'"),
        ("odom", "time,x,y,qz,qw\n0,0,0,0,1\n1,0,0,0,0\n", "line 3: the quaternion"),
        ("mounts", "sensor,x,y,qx,qy,qz,qw\nmmwave,0,0,1,0,0,0\n", "line 2: .*tilted by 180"),
    ],
)
def test_an_ambiguous_export_is_refused_with_its_cause(tmp_path, name, text, message):
    (tmp_path / "paths.csv").write_text(PATHS_HEADER + "0,a,1\n")
    (tmp_path / f"{name}.csv").write_text(PATHS_HEADER + text if text[0].isdigit() else text)
    with pytest.raises(InputError, match=f"{name}.csv: .*{message}"):
        open_recording(tmp_path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_temporary_directory_is_named(tmp_path, monkeypatch):
    write_spectra(tmp_path, [0, 90])
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: Path("/dev/full").open("wb"))  # noqa: SIM115
    with pytest.raises(InputError, match=r"temporary directory .*No space left.*TMPDIR"):
        open_recording(tmp_path)
