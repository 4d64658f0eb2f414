"""Captures as other tools write and read them."""

import gzip
import struct

import pytest
from scapy.utils import RawPcapReader

from epic.formats.pcap import read_packets, write_packets


def read(path, **options):
    with path.open("rb") as file:
        yield from read_packets(file, **options)


def block(kind, body):
    return struct.pack(">II", kind, len(body) + 12) + body + struct.pack(">I", len(body) + 12)


def test_scapy_reads_what_we_write(tmp_path):
    write_packets(tmp_path / "c", [(0.0, b"one"), (7e-6, b"two")])
    with RawPcapReader(str(tmp_path / "c")) as reader:
        assert reader.nano and [(frame, facts.usec) for frame, facts in reader] == [(b"one", 0), (b"two", 7000)]


def test_each_pcapng_packet_has_the_link_type_of_its_own_interface(tmp_path):
    blocks = [
        block(0x0A0D0D0A, struct.pack(">IHHq", 0x1A2B3C4D, 1, 0, -1)),
        *(block(1, struct.pack(">HxxI", link_type, 0)) for link_type in (1, 101)),
        block(6, struct.pack(">I8xII4s", 1, 3, 3, b"new")),
        block(2, struct.pack(">H10xII4s", 1, 3, 3, b"old")),
        block(3, struct.pack(">I8s", 6, b"simple")),
    ]
    (tmp_path / "c").write_bytes(b"".join(blocks))
    assert list(read(tmp_path / "c")) == [(101, b"new"), (101, b"old"), (1, b"simple")]


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)])
def test_a_file_that_is_cut_short_yields_its_whole_packets(tmp_path, pack):
    write_packets(tmp_path / "c", [(0.0, b"one"), (0.0, bytes(100))])
    (tmp_path / "c").write_bytes(pack((tmp_path / "c").read_bytes())[:-100])
    packets = read(tmp_path / "c")
    assert next(packets) == (1, b"one")
    with pytest.raises(EOFError):
        next(packets)


def test_the_limit_counts_unpacked_bytes(tmp_path):
    write_packets(tmp_path / "c", [(0.0, bytes(1000))] * 10)
    (tmp_path / "c").write_bytes(gzip.compress((tmp_path / "c").read_bytes()))
    with pytest.raises(ValueError, match="too large"):
        list(read(tmp_path / "c", limit=5000))
