"""Both ends of a link in one process, with a real arena and real sockets between them."""

import mmap
import os
import resource
import socket
from dataclasses import dataclass
from pathlib import Path

import numpy
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker_runtime.data.codec.large import LARGE, pieces_of
from broker_runtime.data.codec.loads import Load, table_load
from broker_runtime.data.codec.packets import encode, encoder_for
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.wire import arena
from broker_runtime.engine.wire.arena import Arena
from broker_runtime.engine.wire.frames import Ack, Frame, Subscribe
from broker_runtime.engine.wire.sharing import Borrower, Lender
from broker_runtime.system.memory import memory_limit

MIB = 1 << 20


class Link:
    def __init__(self, folder, senders_folder=None, generation="run/1"):
        self.arena, self.borrower, self.sent = Arena(), Borrower(), 0
        self.lender = Lender(self.arena)
        if self.borrower.invite(str(folder), Subscribe("run/1", "0/a/b")):
            self.lender.offer(str(senders_folder or folder), Subscribe(generation, "0/a/b"))
        self.send(1)

    def send(self, *packets):
        return self.carry(Load.of_rows([self.arena.join(pieces_of(packet)) for packet in packets]))

    def carry(self, load):
        self.sent, self.frame = self.sent + 1, Frame(load.packets, load.columnar)
        body = memoryview(b"".join(self.lender.lend(self.sent, self.frame, load)))
        parcel = Parcel(self.borrower.body_of(self.frame, body), load.packets, load.columnar, "in")
        self.lender.hear(Ack(shares=bool(self.borrower.line), released=self.borrower.released()))
        return parcel


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("s")  # short, for a socket


@dataclass
class Box:
    content: object
    label: str = "x"


BUFFERS = [
    b"a" * (LARGE - 1),
    b"b" * LARGE,
    bytearray(b"c" * LARGE),
    numpy.arange(LARGE, dtype="u1"),
    numpy.arange(LARGE, dtype=">f4").reshape(256, -1).T,
    numpy.arange(LARGE // 8).astype("M8[ns]"),
    numpy.array(["text"] * 4096),
    numpy.arange(5),
    [0.5] * 300,
]
VALUES = st.recursive(
    st.none() | st.integers() | st.text() | st.dates() | st.integers(0, len(BUFFERS) - 1).map(BUFFERS.__getitem__),
    lambda inner: (
        st.lists(inner, max_size=20)
        | st.tuples(inner, inner)
        | st.builds(Box, inner)
        | st.dictionaries(st.text(max_size=3) | st.integers(), inner, max_size=4)
    ),
    max_leaves=20,
)


@given(VALUES)
@settings(derandomize=True, deadline=None)
def test_pieces_are_the_bytes_that_caches_and_checkpoints_have_always_had(value):
    is_same = b"".join(pieces_of(value)) == encode(value) == encode([value])[1:]
    assert is_same


def test_a_buffer_within_a_record_is_not_copied_into_its_pieces():
    box = Box({"views": [BUFFERS[1], BUFFERS[3]]})
    first, second = [piece for piece in pieces_of(box) if len(piece) >= LARGE]
    assert first is BUFFERS[1] and numpy.shares_memory(numpy.asarray(second), BUFFERS[3])
    assert b"".join(pieces_of(box)) == encoder_for(Box)(box)


def test_large_packets_tables_and_frames_are_not_in_the_frame(folder):
    link, packets = Link(folder), [{"content": os.urandom(MIB)}, {"small": 1}, "é" * MIB]
    assert link.send(*packets).plain() == packets
    assert [type(row) for row in link.frame.shared_rows] == [tuple, bytes, tuple]
    columns = {"arrow": pyarrow.array(["abc"] * LARGE), "numpy": numpy.arange(LARGE)}
    for load in (table_load(columns), table_load(columns, link.arena.join)):
        came = link.carry(load).columns()
        assert link.frame.shared_body and came["arrow"] == columns["arrow"]
        assert (came["numpy"] == columns["numpy"]).all()
    assert link.send(*range(LARGE)).plain() == list(range(LARGE)) and link.frame.shared_body
    assert not list(folder.iterdir())


def test_a_block_is_reused_only_once_no_part_of_its_frame_is_held(folder):
    link = Link(folder)
    part = link.send(b"1" * MIB, b"2" * MIB).part(1, 2)
    held, starts = link.frame.shared_rows[1][0], set()
    for _ in range(50):
        link.send(os.urandom(MIB))
        starts.add(link.frame.shared_rows[0][0])
    assert part.plain() == [b"2" * MIB] and part.encoded() == [encode(b"2" * MIB)]
    assert len(starts) <= 3 and held not in starts
    del part
    link.send(1)
    link.send(b"3" * MIB, b"4" * MIB)
    assert link.frame.shared_rows[1][0] == held


def test_a_brick_that_changes_an_array_changes_only_its_own(folder):
    parcel = Link(folder).send(image := numpy.zeros(MIB))
    image += 2
    parcel.plain()[0][:] = 1
    assert not parcel.plain()[0].any()


def test_the_next_generation_does_not_write_where_a_receiver_of_the_last_still_reads(folder):
    link = Link(folder)
    parcel, successor = link.send(b"1" * MIB), link.arena.successor()
    link.lender.hear(Ack(shares=True, released=[2]))
    assert link.send(b"2" * MIB).plain() == [b"2" * MIB]
    assert successor.join([b"3" * MIB]) == b"3" * MIB
    assert parcel.plain() == [b"1" * MIB]


def test_the_memory_goes_once_both_ends_have_new_links(folder):
    def mappings():
        return Path("/proc/self/maps").read_text().count("memfd:composer")

    before, link = mappings(), Link(folder)
    link.send(bytes(MIB))
    assert mappings() == before + 2
    link.lender = link.borrower = None
    link.arena = link.arena.successor()
    assert mappings() == before


def test_a_forked_child_does_not_write_to_it(folder):
    link = Link(folder)
    if not (child := os.fork()):
        os._exit(type(link.arena.join([bytes(MIB)])) is not bytes)
    assert os.waitpid(child, 0)[1] == 0


def test_a_receiver_can_neither_change_nor_shrink_it():
    one, other = socket.socketpair()
    with one, other:
        Arena().send(one, b"!", one.fileno())
        descriptor, spare = socket.recv_fds(other, 1, 2)[1]
    for attempt in (mmap.mmap, os.ftruncate):
        with pytest.raises(PermissionError):
            attempt(descriptor, 0)
    os.close(descriptor)
    os.close(spare)


def refuse(*_):
    raise OSError("No space left on device")


@pytest.mark.parametrize("lack", ["another host", "no folder", "a stale offer", "no memfd", "no memory", "file limit"])
def test_without_shared_memory_frames_carry_their_packets(folder, monkeypatch, lack, request):
    if lack == "no memfd":
        monkeypatch.delattr(os, "memfd_create", raising=False)
        monkeypatch.setattr("ctypes.CDLL", lambda _: None)
    if lack == "no memory":
        monkeypatch.setattr(os, "posix_fallocate", refuse)
    if lack == "file limit":
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        request.addfinalizer(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits))
        resource.setrlimit(resource.RLIMIT_FSIZE, (arena.MOST_BYTES - 1, limits[1]))
    link = Link(
        folder / "missing" if lack == "no folder" else folder,
        folder.parent if lack == "another host" else None,
        "run/0" if lack == "a stale offer" else "run/1",
    )
    packets = [os.urandom(MIB), {"content": os.urandom(MIB)}]
    assert link.send(*packets).plain() == packets
    assert not any(isinstance(row, tuple) for row in link.frame.shared_rows)


def test_under_a_memory_limit_it_takes_a_sixteenth_and_the_rest_goes_the_slower_way(folder, monkeypatch):
    monkeypatch.setattr(arena, "memory_limit", lambda: 64 * MIB)
    link, packets = Link(folder), [os.urandom(MIB) for _ in range(6)]
    assert link.send(*packets).plain() == packets
    assert [type(row) for row in link.frame.shared_rows] == [tuple] * 3 + [bytes] * 3


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "500", "memory.max": "900"}, 500),
        ("4:cpu:/x\n3:memory:/docker/1f", {"memory/memory.limit_in_bytes": "700"}, 700),
        ("0::/", {}, float("inf")),
    ],
)
def test_the_tightest_limit_of_a_control_group_counts(tmp_path, groups, files, limit):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory_limit(tmp_path) == limit
