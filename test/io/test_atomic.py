import os
import signal
import subprocess
import sys

import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.atomic import create_atomically, replace_atomically


def test_a_file_is_replaced_through_its_link_and_keeps_its_mode(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    with replace_atomically(tmp_path / "link") as temporary_path:
        temporary_path.write_text("new")
        assert (tmp_path / "real").read_text() == "old"
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, ""),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))", 1, "model: cannot write"),
    ],
    ids=["killed", "out of space"],
)
def test_a_process_that_fails_in_mid_write_leaves_the_old_file(tmp_path, fault, status, message):
    (tmp_path / "model").write_text("old")
    script = f"""
import os, resource, signal, sys
from mmloc_ros.io.atomic import replace_atomically
with replace_atomically(sys.argv[1]) as draft:
    draft.write_text("half")
    {fault}
    draft.write_text("whole" * 1000)
"""
    command = [sys.executable, "-c", script, tmp_path / "model"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == status
    assert message in process.stderr
    assert (tmp_path / "model").read_text() == "old"


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    for path in tmp_path, tmp_path / "pipe", tmp_path / "file/below":
        with pytest.raises(InputError, match="cannot write"), replace_atomically(path):
            pass


def test_only_an_empty_directory_is_filled(tmp_path):
    inode = tmp_path.stat().st_ino
    with create_atomically(tmp_path) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "data").write_text("first")
    with pytest.raises(InputError, match="exists already"), create_atomically(tmp_path):
        pass
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("data", "first")]
    assert tmp_path.stat().st_ino == inode
