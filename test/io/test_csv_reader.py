import csv
import io
import math
import random
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.measurements import Cir, Odometry, Paths, Spectra
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.site import Site
from mmloc_ros.io.csv import lines, table
from mmloc_ros.io.recordings import open_recording, write_recording
from mmloc_ros.report.summaries import summarize_path

PATHS_HEADER = "time,ap,azimuth_deg\n"
ODOM_HEADER = "time,x,y,yaw_deg\n"


def write_files(path, **files):
    for name, text in files.items():
        (path / f"{name}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_every_file_is_read_in_its_units_and_merged_by_time(tmp_path):
    recording = open_recording(
        write_files(
            tmp_path,
            spectra="time,ap,90,0\n2,b,-70,-60\n2,a,-50,-40\n",
            paths="time,ap,azimuth_deg,power_db,path\n1,a,-90,-80,weak\n1,a,45,-60,strong\n",
            cir="time,photodiode,0,2\n3,pd,1e-6,2e-6\n",
            odom=ODOM_HEADER + "2,1,2,90\n1,0,0,0\n",
            truth=ODOM_HEADER + "1,5,6,-45\n",
            mounts="sensor,x,y,yaw_deg\noptical,0.1,0,90\n",
        )
    )
    _, paths, odometry, spectra, cir = measurements = list(recording.measurements)
    assert list(map(type, measurements)) == [Odometry, Paths, Odometry, Spectra, Cir]
    assert recording.span_s == (1, 3)
    assert paths.labels == ("strong", "weak")
    assert paths.azimuth_rad.tolist() == [math.pi / 4, -math.pi / 2]
    assert odometry.odom_from_base.tolist() == [1, 2, math.pi / 2]
    assert (spectra.aps, spectra.azimuth_rad.tolist()) == (("a", "b"), [0, math.pi / 2])
    assert spectra.power_db.tolist() == [[-40, -50], [-60, -70]]
    assert (cir.delay_s.tolist(), cir.current_a.tolist()) == ([0, 2e-9], [[1e-6, 2e-6]])
    assert recording.truth.poses.tolist() == [[5, 6, -math.pi / 4]]
    assert recording.mounts.optical.tolist() == [0.1, 0, math.pi / 2]
    assert not recording.mounts.mmwave.any()


def format_csv(rows, delimiter=",", lineterminator="\n", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=lineterminator, **dialect).writerows(rows)
    return text.getvalue()


def use_decimal_commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


def wrap_angles_to_360(rows):
    def wrap_cell(cell):
        return f"{float(cell) % 360:.9f}"

    header, *body = rows
    if header[1] == "ap" and "path" not in header:
        return [header[:2] + [wrap_cell(cell) for cell in header[2:]], *body]
    angles = [index for index, name in enumerate(header) if name.endswith("_deg")]
    return [header, *([wrap_cell(c) if i in angles else c for i, c in enumerate(r)] for r in body)]


def add_units(name):
    titles = {"time": "Time (s)", "x": "X [m]", "yaw_deg": "Yaw (°)", "power_db": "Power dB"}
    return titles.get(name, name)


FORMAT_VARIANTS = {
    "byte-order mark": lambda rows: "\ufeff" + format_csv(rows),
    "CRLF": lambda rows: format_csv(rows, lineterminator="\r\n"),
    "CR": lambda rows: format_csv(rows, lineterminator="\r"),
    "no final newline": lambda rows: format_csv(rows).rstrip(),
    "tabs": lambda rows: format_csv(rows, "\t"),
    "semicolons, decimal commas": lambda rows: format_csv(use_decimal_commas(rows), ";"),
    "quoted decimal commas": lambda rows: format_csv(use_decimal_commas(rows)),
    "decimal commas but in the time": lambda rows: format_csv(
        [row[:1] + rest[1:] for row, rest in zip(rows, use_decimal_commas(rows), strict=True)], ";"
    ),
    "all quoted": lambda rows: format_csv(rows, quoting=csv.QUOTE_ALL),
    "title": lambda rows: 'sep=;\nRun 7, "hall; time unknown\n\n' + format_csv(rows, ";"),
    "empty rows": lambda rows: format_csv([r for row in rows for r in ([], row, [""] * len(row))]),
    "comments": lambda rows: "# " + format_csv(rows).replace("\n", "\n# checked, 2 times\n", 2),
    "header case and spaces": lambda rows: format_csv(
        [[f" {c.upper()} " for c in rows[0]], *rows[1:]]
    ),
    "units in the header": lambda rows: format_csv([list(map(add_units, rows[0])), *rows[1:]]),
    "spaces after commas": lambda rows: format_csv(rows).replace(",", ", "),
    "trailing delimiter": lambda rows: format_csv([rows[0], *([*row, ""] for row in rows[1:])]),
    "shuffled": lambda rows: format_csv(
        [rows[0], *random.Random(0).sample(rows[1:], len(rows) - 1)]
    ),
    "columns reversed": lambda rows: format_csv([row[::-1] for row in rows]),
    "unknown column": lambda rows: format_csv(
        [[*row, "a, note\nb"[: 7 + 2 * i]] for i, row in enumerate(rows)]
    ),
    "appended to itself": lambda rows: format_csv(rows + rows),
    "angles from 0 to 360": lambda rows: format_csv(wrap_angles_to_360(rows)),
    "typographic minus": lambda rows: format_csv(rows).replace(",-", ",\N{MINUS SIGN}"),
}


def copy_in_format(source, target, variant):
    for path in source.glob("*.csv"):
        rows = list(csv.reader(path.read_text().splitlines()))
        (target / path.name).write_bytes(FORMAT_VARIANTS[variant](rows).encode())
    shutil.copy(source / "site.yaml", target / "Site.yml")
    return target


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_equal_the_clean_files(variant, clean_directory, tmp_path, read_contents):
    assert read_contents(copy_in_format(clean_directory, tmp_path, variant)) == read_contents(
        clean_directory
    )


RADIAN_ODOMETRY = ODOM_HEADER + "".join(
    f"{i},{math.sin(i / 20)},{1 - math.cos(i / 20)},{i / 20}\n" for i in range(50)
)
RADIAN_AZIMUTHS = PATHS_HEADER + "".join(f"{i},a,{i / 5 - 3:.2f}\n" for i in range(30))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("paths", "", "is empty"),
        ("paths", "time,ap,azimuth_rad\n0,a,1\n", "line 1: no column 'azimuth_deg'.*azimuth_rad"),
        ("paths", "time_min,ap,azimuth_deg\n0,a,1\n", "no column 'time'"),
        ("paths", "time,ap,azimuth_deg,Time\n", "two columns are called 'time'"),
        (
            "paths",
            PATHS_HEADER + "0,a,1\n\n1,a,north\n",
            "line 4, column 'azimuth_deg': 'north' is not",
        ),
        ("paths", PATHS_HEADER + "#DIV/0!,a,1\n", "line 2, column 'time': '#DIV/0!'"),
        ("paths", PATHS_HEADER + "ms,,rad\n0,a,1\n", "line 2, column 'time': 'ms'"),
        ("paths", PATHS_HEADER + "0,a,12,5\n", "line 2: 4 cells under a header of 3"),
        ("paths", PATHS_HEADER + "0,a\n1,a,2\n", "line 2: 2 cells"),
        ("paths", PATHS_HEADER + '0,"a,1\n1,a,2\n', "broken quotes"),
        ("paths", PATHS_HEADER + "0,a,1\n,a,2\n", "line 3: the time is missing"),
        ("paths", PATHS_HEADER + "0,a,1\n1, ,2\n", "line 3: the column 'ap' is empty"),
        ("paths", PATHS_HEADER + "5000000000000,a,1\n", "line 2: the time 5e.12 is not in seconds"),
        ("paths", "time;ap;azimuth_deg\n999,5;a;1\n1.000;a;2\n", "line 3.*'1.000' is ambiguous"),
        ("paths", RADIAN_AZIMUTHS, "azimuth_deg look like radians"),
        ("paths", (PATHS_HEADER + "0,a,1\n").encode("utf-16"), "save it as UTF-8"),
        ("paths", (PATHS_HEADER + "0,café,1\n").encode("cp1252"), "save it as UTF-8"),
        ("spectra", "time,ap,-3.14,-1.57,0,1.57\n0,a,1,2,3,4\n", "look like radians"),
        ("spectra", "time,ap,beam1,beam2\n0,a,1,2\n", "no column is headed by a number"),
        ("spectra", "time,ap,10,10.0\n0,a,1,2\n", "two columns are headed by '10.0'"),
        ("spectra", "time,ap,0,90\n1.7E+09,a,1,2\n1.7E+09,a,3,4\n", "lines 2 and 3.*rounded"),
        ("cir", "time,photodiode,0,2e-9\n0,a,1,2\n", "look like seconds"),
        ("odom", RADIAN_ODOMETRY, "yaw_deg look like radians"),
        ("odom", ODOM_HEADER + "0,0,0,3\n1,0,0,3.1\n2,0,0,-3.1\n", "yaw_deg look like radians"),
        ("odom", ODOM_HEADER + "0,0,0,0\n0,1,0,0\n", "lines 2 and 3 have the same time"),
        ("odom", ODOM_HEADER + "0,0,0,\n1,1,0,\n", "no row has a number for each"),
        ("mounts", "sensor,x,y,yaw_deg\nmmwav,0,0,0\n", "line 2.*did you mean 'mmwave'"),
        ("mounts", "sensor,x,y,yaw_deg\nmmwave,0,0,1.5708\n", "radians; write 90"),
        ("mounts", "sensor,x,y,yaw_deg\nmmwave,0,,0\n", "line 2: .* must be finite"),
        ("mounts", "sensor,x,y,yaw_deg\nmmwave,0,0,0\nmmwave,1,0,0\n", "two different mounts"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_invalid_files_are_refused_with_name_line_and_cause(tmp_path, name, text, message):
    write_files(tmp_path, **{"paths": PATHS_HEADER + "0,a,100\n", name: text})
    with pytest.raises(InputError, match=f"{name}.csv: .*{message}"):
        open_recording(tmp_path)


@pytest.mark.parametrize(
    "get_position", [lambda i: (i, 0), lambda i: (math.sin(i / 9), math.cos(i / 9))]
)
def test_small_headings_of_a_straight_or_sideways_drive_are_degrees(tmp_path, get_position):
    rows = "".join("{},{},{},{}\n".format(i, *get_position(i), 2 * math.sin(i)) for i in range(99))
    odometry = list(open_recording(write_files(tmp_path, odom=ODOM_HEADER + rows)).measurements)
    assert odometry[1].odom_from_base[2] == pytest.approx(math.radians(2 * math.sin(1)))


def test_missing_values_and_a_truncated_row_drop_only_those_rows(tmp_path, caplog):
    write_files(
        tmp_path,
        odom=ODOM_HEADER + "0,0,0,0\n1,NA,0,0\n2,1,0,0\n3,2",
        paths=PATHS_HEADER + "9,a,1\n",
    )
    assert [item.time_s for item in open_recording(tmp_path).measurements] == [0, 2, 9]
    for warning in "line 5 is cut off", "1 rows with no pose, from line 3", "do not overlap":
        assert warning in caplog.text


def test_a_mistyped_beam_is_reported_in_any_column(tmp_path, caplog):
    write_files(tmp_path, spectra="time,ap,note,-9O,0,north,90,180 dg\n0,a,x,1,2,3,4,5\n")
    (spectra,) = open_recording(tmp_path).measurements
    assert spectra.power_db.tolist() == [[2, 4]]
    assert "ignoring the columns 'note', '-9O', 'north', '180 dg'" in caplog.text


def test_a_beam_that_closes_the_circle_counts_once(tmp_path):
    write_files(tmp_path, spectra="time,ap,0,120,240,360\n0,a,1,2,3,1\n")
    (spectra,) = open_recording(tmp_path).measurements
    assert np.degrees(spectra.azimuth_rad) == pytest.approx([-120, 0, 120])
    assert spectra.power_db.tolist() == [[3, 1, 2]]


def test_unrequested_files_may_be_invalid(tmp_path):
    write_files(tmp_path, paths=PATHS_HEADER + "0,a,1\n", truth=b"\xff\x00", notes=b"\xff")
    (tmp_path / "site.yaml").write_text("heihgt: [")
    assert len(list(open_recording(tmp_path, site=Site(), truth=False).measurements)) == 1
    with pytest.raises(InputError, match=r"truth\.csv"):
        open_recording(tmp_path, site=Site())
    write_files(tmp_path, paths=b"\xff", truth=ODOM_HEADER + "0,1,2,3\n")
    assert open_recording(tmp_path, site=Site(), measurements=False).truth.poses[0, 1] == 2


def test_a_path_that_is_not_a_recording_is_named(tmp_path):
    with pytest.raises(InputError, match="nowhere: cannot read: No such file"):
        open_recording(tmp_path / "nowhere")
    with pytest.raises(InputError, match="neither a bag nor any of"):
        open_recording(tmp_path)
    with pytest.raises(InputError, match="has no measurements"):
        open_recording(write_files(tmp_path, paths=PATHS_HEADER))
    with pytest.raises(InputError, match="name the recording's directory"):
        open_recording(tmp_path / "paths.csv")


def test_input_past_a_limit_is_refused(tmp_path):
    for text, message in (
        (PATHS_HEADER + "0,a," + "1" * lines.MAX_LINE_LENGTH, "line 2: over 1,000,000 characters"),
        ("time,ap,azimuth_deg" + "," * 30_000, "more than 20,000 columns"),
        (
            PATHS_HEADER + "".join(f"5,a,{i / 10}\n" for i in range(2_001)),
            "2,001 rows have the time 5",
        ),
    ):
        with pytest.raises(InputError, match=message):
            open_recording(write_files(tmp_path, paths=text))
    with (tmp_path / "paths.csv").open("wb") as sparse:
        sparse.truncate(table.MAX_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 8,000,000,000"):
        open_recording(tmp_path)


def test_spectra_are_not_held_in_memory(tmp_path):
    def measure_peak_bytes(rows):
        header = "time,ap," + ",".join(map(str, range(-50, 50)))
        write_files(
            tmp_path, spectra=header + "".join(f"\n{-i},a" + ",1" * 100 for i in range(rows))
        )
        tracemalloc.start()
        assert sum(1 for _ in open_recording(tmp_path).measurements) == rows
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_bytes(6_000) - measure_peak_bytes(3_000) < 0.2 * 3_000 * 100 * 8


def test_formula_like_names_are_escaped_and_restored(tmp_path):
    names = ("#7", "'=x", "+1", "=SUM(A1)", "@a", 'a,"b";\nc', "ü")
    paths = Paths(0.0, names, np.ones(7), np.full(7, np.nan), names)
    write_recording(Recording("r", [paths], (0, 0)), tmp_path, "csv")
    with (tmp_path / "paths.csv").open(encoding="utf-8", newline="") as file:
        assert not any(row[1][0] in "=+-@" or row[4][0] in "=+-@" for row in csv.reader(file))
    (read,) = open_recording(tmp_path).measurements
    assert read.aps == read.labels == names


NUMBERS = ["nan", "inf", "1e999", "1e308"]
FRAGMENTS = [*',;\t"\n\r#.-e 0019\0\ufeffé', *NUMBERS, "time", "\n\n"]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    name=st.sampled_from(["spectra", "paths", "cir", "odom", "truth", "mounts"]),
    edits=st.lists(st.tuples(st.integers(0, 600), st.integers(0, 20), st.sampled_from(FRAGMENTS))),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_corrupted_file_is_read_or_refused_by_name(
    tmp_path_factory, clean_directory, name, edits
):
    text = "".join((clean_directory / f"{name}.csv").read_text().splitlines(keepends=True)[:14])
    for start, removed, fragment in edits:
        text = text[:start] + fragment + text[start + removed :]
    path = write_files(
        tmp_path_factory.mktemp("fuzz"), **{"paths": PATHS_HEADER + "0,a,1\n", name: text}
    )
    try:
        times = [item.time_s for item in open_recording(path).measurements]
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert times == sorted(times)
        assert np.isfinite(times).all()


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes short files alternate between NumPy's parser and the cell-by-cell one."""
    monkeypatch.setattr(lines, "_BLOCK_CHARACTERS", 100)


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_results_are_independent_of_the_block_size(
    variant, clean_directory, tmp_path, read_contents, request
):
    expected = read_contents(clean_directory)
    request.getfixturevalue("small_blocks")
    assert read_contents(copy_in_format(clean_directory, tmp_path, variant)) == expected


LONG_PATHS_TEXT = "ap,time,azimuth_deg\n" + "".join(f"a,{i / 2},{i}.5\n" for i in range(100))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,99,north", "line 102, column 'azimuth_deg': 'north' is not"),
        ("a,99,1,2", "line 102: 4 cells"),
        ("a,99", "line 102: 2 cells"),
        ("\n\n,99,1", "line 104: the column 'ap' is empty"),
        ("a,nan,1", "line 102: the time is missing"),
        ("a\0,99,1", "line 102: is not UTF-8"),
        ('a,"1,234",1', "line 102, column 'time': '1,234' is ambiguous"),
    ],
)
def test_an_error_in_a_later_block_has_its_line_number(tmp_path, small_blocks, row, message):
    with pytest.raises(InputError, match=message):
        open_recording(write_files(tmp_path, paths=f"{LONG_PATHS_TEXT}{row}\na,100,1\n"))


def test_non_data_rows_add_no_access_point(tmp_path, small_blocks):
    write_files(tmp_path, paths=LONG_PATHS_TEXT + LONG_PATHS_TEXT + ",,\n" + "\n" * 300)
    assert summarize_path(tmp_path)["access_points"] == ["a"]
