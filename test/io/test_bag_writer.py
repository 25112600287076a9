import resource
import subprocess
import sys

import pytest

from mmloc_ros.io.bag.storage import Bag
from mmloc_ros.io.bag.writer import BagWriter
from mmloc_ros.io.messages import SITE

FILE_SIZE_LIMIT = 1_500_000


@pytest.mark.parametrize("name", ["bag", "bag.mcap"])
@pytest.mark.parametrize("in_place", [False, True])
def test_only_an_in_place_bag_survives_an_error(tmp_path, caplog, name, in_place):
    with pytest.raises(ZeroDivisionError), BagWriter(tmp_path / name, in_place) as bag:
        bag.write_raw(SITE, 5, b"\0\1\0\0")
        raise ZeroDivisionError
    assert [path.name for path in tmp_path.iterdir()] == [name] * in_place
    if in_place:
        assert Bag(tmp_path / name).counts.total() == 1
        assert not caplog.text


def test_a_full_disk_keeps_the_written_messages(tmp_path):
    script = """
import sys
from mmloc_ros.io.bag.writer import BagWriter
from mmloc_ros.io.messages import SITE
with BagWriter(sys.argv[1], in_place=True) as bag:
    for time_ns in range(300):
        bag.write_raw(SITE, time_ns, b"\\0" + b"x" * 9_999)
"""
    process = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "bag"],
        preexec_fn=lambda: resource.setrlimit(
            resource.RLIMIT_FSIZE, (FILE_SIZE_LIMIT, FILE_SIZE_LIMIT)
        ),
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.stderr.splitlines()[-1].endswith("bag: cannot write: File too large")
    assert Bag(tmp_path / "bag").counts.total() == FILE_SIZE_LIMIT // 10_031
