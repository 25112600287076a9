import csv
import shutil
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from mmloc_ros.core.errors import InputError
from mmloc_ros.io.bag.message_types import load_typestore
from mmloc_ros.io.bag.storage import Bag
from mmloc_ros.io.compression import zstd
from mmloc_ros.io.messages import Topic
from mmloc_ros.io.recordings import open_recording, write_recording
from mmloc_ros.report.summaries import summarize_path

TOPIC = Topic("/data", "std_msgs/msg/String")
MCAP, SQLITE = StoragePlugin.MCAP, StoragePlugin.SQLITE3


def write_random_bag(path, storage, mode=CompressionMode.NONE, count=300, size=6_000):
    """Write random messages that span several chunks or many pages."""
    rng = np.random.default_rng(0)
    payloads = [b"\0\1\0\0" + rng.bytes(size) + b"end" for _ in range(count)]
    writer = Writer(path, version=8, storage_plugin=storage)
    writer.set_compression(mode, CompressionFormat.ZSTD)
    with writer:
        connection = writer.add_connection(*TOPIC, typestore=load_typestore())
        for index, payload in enumerate(payloads):
            writer.write(connection, 1000 + index, payload)
    return next(path.glob(f"{path.name}.*")), payloads


def read_payloads(path):
    before = read_files(path)
    bag = Bag(path)
    payloads = [data for _, _, data in bag.read_entries([TOPIC])]
    assert bag.counts[TOPIC] == len(payloads)
    assert read_files(path) == before
    return payloads


def read_files(path):
    directory = path if path.is_dir() else path.parent
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_rosbag2s_own_samples_give_their_counts_and_every_message(shared, tmp_path):
    samples = shutil.copytree(shared / "rosbag2_samples", tmp_path / "samples")
    before, expected = read_files(samples), {}
    for row in csv.DictReader((samples / "EXPECTED.csv").read_text().splitlines()):
        expected.setdefault(row["bag"], {})[row["topic"]] = int(row["messages"])
    assert len(expected) == 17
    for name, counts in expected.items():
        assert summarize_path(samples / name)["topics"] == counts, name
        bag = Bag(samples / name)
        starts = [data[:2] for _, _, data in bag.read_entries(bag.counts)]
        assert len(starts) == sum(counts.values()), name
        assert b"\x28\xb5" not in starts, name
    assert read_files(samples) == before
    for name, counts in expected.items():
        (samples / name / "metadata.yaml").unlink()
        actual_counts = summarize_path(samples / name)["topics"]
        assert {topic: actual_counts.get(topic, 0) for topic in counts} == counts, name


@pytest.mark.parametrize("storage", [MCAP, SQLITE])
@pytest.mark.parametrize("mode", ["NONE", "FILE", "MESSAGE"])
def test_a_bag_opens_by_directory_by_file_and_without_metadata(tmp_path, caplog, storage, mode):
    file, payloads = write_random_bag(tmp_path / "bag", storage, CompressionMode[mode], count=9)
    file = file.parent.rename(tmp_path / "run #1, 50%20?") / file.name
    assert read_payloads(file.parent) == read_payloads(file) == payloads
    assert not caplog.text
    (file.parent / "metadata.yaml").write_text("rosbag2_bagfile_information:\n  vers")
    assert read_payloads(file.parent) == payloads
    (file.parent / "metadata.yaml").unlink()
    assert read_payloads(file.parent) == payloads
    assert caplog.text.count("no usable metadata.yaml") == 2


def test_parts_with_no_metadata_come_in_the_order_of_their_numbers(tmp_path):
    (tmp_path / "bag").mkdir()
    expected = []
    for part in 2, 10:
        file, payloads = write_random_bag(tmp_path / f"{part}", MCAP, count=1, size=part)
        file.rename(tmp_path / f"bag/run_{part}.mcap")
        expected += payloads
    (tmp_path / "bag/run_11.mcap").touch()
    assert read_payloads(tmp_path / "bag") == expected
    (tmp_path / "bag/other.mcap").touch()
    with pytest.raises(InputError, match=r"several bags \(other, run\)"):
        Bag(tmp_path / "bag")


def test_an_mcap_with_no_index_is_read_in_the_order_written(tmp_path, caplog):
    def pack_record(opcode, layout, *values, tail=b""):
        body = struct.pack(layout, *values) + tail
        return struct.pack("<BQ", opcode, len(body)) + body

    def pack_strings(*values):
        return b"".join(struct.pack("<I", len(value)) + value.encode() for value in values)

    records = [
        pack_record(0x01, "", tail=pack_strings("ros2", "")),
        pack_record(0x03, "<H", 1, tail=pack_strings(TOPIC.type, "ros2msg", "string data")),
        pack_record(0x04, "<HH", 1, 1, tail=pack_strings(TOPIC.name, "cdr", "")),
        *(pack_record(0x05, "<HIQQ", 1, 0, ns, ns, tail=bytes([0, ns])) for ns in (5, 9, 7)),
        pack_record(0x0F, "<I", 0),
        pack_record(0x02, "<QQI", 0, 0, 0),
    ]
    (tmp_path / "fast.mcap").write_bytes(b"".join([b"\x89MCAP0\r\n", *records, b"\x89MCAP0\r\n"]))
    assert read_payloads(tmp_path / "fast.mcap") == [b"\0\5", b"\0\11", b"\0\7"]
    assert not caplog.text


@pytest.mark.parametrize("zeros", [0, 20_000])
@pytest.mark.parametrize("fraction", [0.001, 0.3, 0.7, 0.9999])
def test_a_truncated_mcap_gives_every_complete_message(tmp_path, caplog, fraction, zeros):
    file, payloads = write_random_bag(tmp_path / "bag", MCAP)
    truncated_data = file.read_bytes()[: int(fraction * file.stat().st_size)]
    file.write_bytes(truncated_data + bytes(zeros))
    assert read_payloads(file.parent) == [
        payload for payload in payloads if payload in truncated_data
    ]
    assert "cut off" in caplog.text


@pytest.mark.parametrize("mode", ["STORAGE", "FILE"])
def test_a_truncated_compressed_mcap_loses_only_the_last_block(tmp_path, mode):
    file, payloads = write_random_bag(tmp_path / "bag", MCAP, CompressionMode[mode])
    file.write_bytes(file.read_bytes()[: int(0.8 * file.stat().st_size)])
    recovered = read_payloads(file.parent)
    assert recovered == payloads[: len(recovered)]
    assert len(recovered) >= 0.8 * len(payloads) - 2**17 / 6_000 - 2


@pytest.mark.parametrize("fraction", [0.3, 0.55, 0.9, 0.9999])
@pytest.mark.parametrize(("count", "size"), [(300, 6_000), (5_000, 900)])
def test_a_truncated_database_gives_its_complete_messages(tmp_path, caplog, fraction, count, size):
    file, payloads = write_random_bag(tmp_path / "bag", SQLITE, count=count, size=size)
    truncated_data = file.read_bytes()[: int(fraction * file.stat().st_size)]
    file.write_bytes(truncated_data)
    recovered = read_payloads(file.parent)
    assert recovered == payloads[: len(recovered)]
    # Each payload ends in "end"; only those that share a page with the cut may be lost.
    assert len(recovered) >= truncated_data.count(b"end") - 6
    assert "cut off" in caplog.text


def test_messages_that_are_only_in_the_write_ahead_log_are_read(tmp_path):
    file, payloads = write_random_bag(tmp_path / "live", SQLITE, count=3)
    with closing(sqlite3.connect(file)) as recorder:
        recorder.execute("PRAGMA journal_mode = WAL")
        insert = "INSERT INTO messages (topic_id, timestamp, data) VALUES (1, 9999, ?)"
        recorder.execute(insert, [b"\0\1 logged"])
        recorder.commit()
        recorder.execute(insert, [b"\0\1 never committed"])
        shutil.copytree(file.parent, tmp_path / "after the power failure")
    assert read_payloads(tmp_path / "after the power failure") == [*payloads, b"\0\1 logged"]


def test_non_bag_files_are_refused(tmp_path):
    for name, data in ("a.mcap", b""), ("b.db3", b"text"), ("c.db3.zstd", zstd.compress(b"text")):
        (tmp_path / name).write_bytes(data)
        with pytest.raises(InputError, match=f"{name}: is neither an MCAP nor an SQLite bag"):
            Bag(tmp_path / name)


@pytest.fixture(scope="module")
def small_bag_paths(tmp_path_factory, simulated_recording):
    root = tmp_path_factory.mktemp("small")
    write_recording(simulated_recording, root / "bag.mcap")
    source = Bag(root / "bag.mcap")
    with Writer(root / "sqlite", version=8, storage_plugin=SQLITE) as writer:
        connections = {
            item: writer.add_connection(*item, typestore=load_typestore()) for item in source.counts
        }
        for topic, time_ns, data in source.read_entries(source.counts):
            writer.write(connections[topic], time_ns, data)
    return root / "bag.mcap", root / "sqlite/sqlite.db3"


def test_sqlite_and_mcap_give_the_same_recording(small_bag_paths, read_contents):
    assert read_contents(small_bag_paths[0]) == read_contents(small_bag_paths[1])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**32), kind=st.integers(0, 1), cut=st.booleans())
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_corrupted_bag_is_read_or_refused_by_name(small_bag_paths, seed, kind, cut):
    rng = np.random.default_rng(seed)
    data = np.frombuffer(small_bag_paths[kind].read_bytes(), dtype=np.uint8).copy()
    offsets = rng.integers(0, len(data), rng.choice([1, 10, 100]))
    data[offsets] = rng.integers(0, 256, len(offsets))
    path = small_bag_paths[0].with_name(f"mangled{small_bag_paths[kind].suffix}")
    path.write_bytes(data[: rng.integers(len(data)) if cut else None].tobytes())
    try:
        times = [item.time_s for item in open_recording(path).measurements]
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert times
        assert np.isfinite(times).all()
