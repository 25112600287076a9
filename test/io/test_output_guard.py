import subprocess
import sys

import pytest
from matplotlib.figure import Figure

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.model_file import load_model, save_model
from mmloc_ros.io.output_guard import MODEL, replace_output
from mmloc_ros.pipeline.model import Model
from mmloc_ros.report.papers import mmwave_results, optical_trials
from mmloc_ros.report.papers.outputs import (
    SAVE_OPTIONS,
    check_paper_outputs,
    create_figure,
    write_table,
)


def test_save_model_replaces_only_an_empty_file_or_a_model(tmp_path):
    path = tmp_path / "hall.mmloc"
    path.touch()
    save_model(Model(frame="first"), path)
    save_model(Model(frame="second"), path)
    assert load_model(path).frame == "second"

    path.write_bytes(b"\x89MCAP0\r\n")
    (tmp_path / "link").symlink_to(path)
    for output_path in path, tmp_path / "link":
        with pytest.raises(InputError, match="exists and is not a model"):
            save_model(Model(), output_path)
    assert path.read_bytes() == b"\x89MCAP0\r\n"


def test_a_file_created_during_the_write_is_kept(tmp_path):
    path = tmp_path / "hall.mmloc"
    with (
        pytest.raises(InputError, match="is not a model"),
        replace_output(path, MODEL) as temporary_path,
    ):
        temporary_path.write_text("output")
        path.write_text("notes")
    assert path.read_text() == "notes"


@pytest.mark.parametrize("suffix", SAVE_OPTIONS)
def test_a_picture_replaces_its_predecessor_but_no_other_matplotlib_plot(tmp_path, suffix):
    path = tmp_path / f"plot{suffix}"

    def save_figure(width):
        with create_figure(path, width, 1):
            pass
        return path.read_bytes()

    assert save_figure(1) != save_figure(2)
    Figure(figsize=(1, 1)).savefig(path)
    expected = path.read_bytes()
    with pytest.raises(InputError, match="exists and is not a picture"):
        save_figure(1)
    assert path.read_bytes() == expected


def test_a_table_replaces_only_a_table_with_the_same_leading_columns(tmp_path):
    path = tmp_path / "table.csv"
    write_table(path, [{"room": "a", "error_m": 1}])
    write_table(path, [{"room": "b", "error_m": 2}])
    with pytest.raises(InputError, match="exists and is not a table"):
        write_table(path, [{"room": "c", "error": 3}])
    assert path.read_text() == "room,error_m\nb,2\n"


@pytest.mark.parametrize(
    ("paper", "name", "columns"),
    [
        ("mmwave", "fig4_methods.csv", [*mmwave_results.Condition._fields, "method"]),
        ("optical", "fig4_energy.csv", optical_trials.Condition._fields),
    ],
)
def test_reproduce_accepts_its_own_tables_and_no_others(tmp_path, paper, name, columns):
    write_table(tmp_path / name, [dict.fromkeys(columns, 1)])
    check_paper_outputs(tmp_path, paper)
    (tmp_path / name).write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match=f"{name}: exists and is not a table"):
        check_paper_outputs(tmp_path, paper)


def test_the_guard_imports_no_third_party_package():
    code = "import sys, mmloc_ros.io.output_guard; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "rosbags", "yaml"}.intersection(modules)
