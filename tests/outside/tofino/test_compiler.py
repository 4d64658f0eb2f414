"""The emitted programs, under the real Tofino compiler."""

import json
import re
import shutil
import struct
import zlib
from collections import Counter
from dataclasses import replace

import pytest

import epic
from epic.support.errors import InputError
from epic.targets.tofino import chips
from epic.targets.tofino.compiler import check_entries
from epic.tools.compilers import check_bundle
from tests.support.common import EXAMPLES, across_pipes, compile_text, epicc, example_on

HASHED_HEADERS = 44
# The bit of the IPv4 packet at which each field ends, and its width.
COMMON_FIELDS = {
    "ipv4.identification": (48, 16), "ipv4.flags": (51, 3), "ipv4.source": (128, 32), "ipv4.destination": (160, 32),
    "ports.source": (176, 16), "bth.event_and_migration": (234, 2), "bth.partition_key": (256, 16),
    "bth.destination_qp": (288, 24), "bth.reserved": (296, 7), "bth.psn": (320, 24),
}  # fmt: skip
INGRESS_FIELDS = {"bth.opcode": (232, 8), "bth.ack_request": (289, 1), "meta.extension": (352, 32)}
AETH_FIELDS = {"aeth.syndrome": (328, 8), "aeth.msn": (352, 24)}


@pytest.mark.parametrize("spec", ["allreduce", "pod", "six", "mixed", "training", "site"])
def test_the_examples_compile(spec, target, tmp_path):
    if spec == "mixed" and not shutil.which("p4c-bm2-ss"):
        pytest.skip("needs p4c-bm2-ss on PATH")
    path = tmp_path / f"{spec}.epic"
    path.write_text(example_on(target, spec))
    assert [verdict.error for verdict in check_bundle(epic.compile(path, target=target)) if verdict.error] == []
    done = epicc("compile", path, "--target", target, "--check", "--json", "-o", tmp_path / "bundle")
    (usage,) = (check["usage"] for check in json.loads(done.stdout)["checks"] if check["compiler"] == "p4c-barefoot")
    assert 0 < usage["stages"][0] <= usage["stages"][1]
    assert usage["stateful_alus"][0] == chips.LANES_PER_PASS + {"tofino": 6, "tofino2": 11}[target]


@pytest.mark.parametrize("loopback", [0, 6])
def test_a_tree_across_pipes_compiles(loopback, target):
    bundle = compile_text(across_pipes(target, (2, 2, 2, 2), loopback), mode="translated")
    assert any(entry.action == "hand_over" for entry in bundle.entries("s").tables)
    assert [verdict.error for verdict in check_bundle(bundle) if verdict.error] == []


def test_the_example_across_pipes_compiles():
    """It has a Tofino 1's ports."""
    assert [verdict.error for verdict in check_bundle(epic.compile(EXAMPLES / "pipes.epic"))] == [""]


def test_the_most_memory_that_lowering_allows_compiles(target):
    text = f"""fabric f {{ switch s {{ memory = {chips.MAX_MEMORY} }}  host h  link h -- s }}
        group g = h  collective c = barrier over g"""
    (verdict,) = check_bundle(compile_text(text, target=target))
    assert not verdict.error and verdict.memory_bytes > chips.MAX_MEMORY


def test_a_broken_program_is_reported(pod):
    files = {name: text.replace("meta.opening;", "meta.unheard_of;") for name, text in pod.files.items()}
    (verdict,) = check_bundle(replace(pod, files=files))
    assert "unheard_of" in verdict.error


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"table": "routing.roads"}, "no single table"),
        ({"action": "address"}, "no single action"),
        ({"match": {"target": "10.0.0.1/32"}}, "does not have the keys"),
        ({"action": "forward", "parameters": {"port": 512}}, "does not fit the 9 bits"),
    ],
)
def test_entries_are_held_to_the_schema(pod, compiled, change, message):
    entries = pod.entries("leaf0")
    with pytest.raises(InputError, match=message):
        check_entries(compiled, replace(entries, tables=[replace(entries.tables[0], **change)]))


def test_psns_are_compared_in_serial_order(compiled):
    """A stateful ALU subtracts in 34 bits, unless it is told to wrap as the P4 does."""
    assert set(re.findall(r"- (?:grt|lss|geq|leq)\.(\w+)", (compiled / "pipe/program.bfa").read_text())) == {"uus"}


def hashed_terms(compiled, fields, size):
    """How often the assembled matrices have each term of the CRC of a packet with this payload, and which are due.

    The embedded switch cannot tell whether the compiler reads a hash as it does. These matrices can.
    """
    length = HASHED_HEADERS + size
    columns = {
        (name, bit): zlib.crc32((1 << 8 * length - end + bit).to_bytes(length, "big")) ^ zlib.crc32(bytes(length))
        for name, (end, width) in fields.items()
        for bit in range(width)
    }

    def bits(text):
        return {(name, int(bit)) for name, bit in re.findall(r"(\w+\.\w+)\[(\d+)\]", text)} & columns.keys()

    found = Counter()
    for matrix in (compiled / "pipe/logs/mau.hashes.log").read_text().split("hashtable"):
        inputs, terms = bits(matrix), []
        for index, row in re.findall(r"result\[(\d+)\] =(.*)", matrix) if inputs else ():
            # Results leave in 16-bit halves.
            halves, present = (int(index) % 16, int(index) % 16 + 16), bits(row)
            outs = [out for out in halves if present == {at for at in inputs if columns[at] >> out & 1}]
            if not outs:
                break  # Some other hash of these fields.
            terms += [(at, out) for at in present for out in outs]
        else:
            found.update(terms)
    return found, {(at, out) for at, value in columns.items() for out in range(32) if value >> out & 1}


def test_the_hash_matrices_compute_the_crc_of_the_payload(compiled):
    names = re.findall(r"hdr\.(part\d+\.lane(\d+)) = 0;", (compiled / "program.p4").read_text())
    lanes = {name: (8 * HASHED_HEADERS + 32 * (int(number) + 1), 32) for name, number in names}
    found, due = hashed_terms(compiled, lanes, chips.PAYLOAD)
    # Payloads of under 64 bytes are hashed with their headers, each size on its own.
    copies = {
        name: 1 + sum(4 * (chips.LANES - int(number)) <= size < 64 for size in chips.PAYLOAD_SIZES)
        for name, number in names
    }
    assert len(lanes) == chips.LANES and all(found[at, out] >= copies[at[0]] for at, out in due)


@pytest.mark.parametrize("size", chips.PAYLOAD_SIZES)
def test_the_hash_matrices_compute_the_crc_of_the_headers(compiled, size):
    found, due = hashed_terms(compiled, COMMON_FIELDS | INGRESS_FIELDS, size)
    assert found.keys() == due


def seeds_hold(compiled, table, size, opcode=0):
    ipv4 = struct.pack("!HH4xBBH8x", 0x45FF, 48 + size, 0xFF, 17, 0xFFFF)
    udp_and_bth = struct.pack("!2xHHHB3xB7x", 4791, 28 + size, 0xFFFF, opcode, 0xFF)
    expected = zlib.crc32(b"\xff" * 8 + ipv4 + udp_and_bth + bytes(4 + size))
    text = re.search(rf"(?s)hash_action tbl_\w*{table} .*?actions:", (compiled / "pipe/program.bfa").read_text())
    seeds = [int(seed, 16) for seed in re.findall(r"seed: (0x\w+)", text[0])]
    return {expected & 0xFFFF, expected >> 16} <= {seed >> shift & 0xFFFF for seed in seeds for shift in (0, 16, 32)}


@pytest.mark.parametrize("size", chips.PAYLOAD_SIZES)
def test_the_hash_seeds_are_the_crc_of_the_constant_fields(compiled, size):
    assert seeds_hold(compiled, f"hash_head{size}", size)


@pytest.mark.parametrize("target", ["tofino2"])
def test_egress_computes_the_crc_of_an_ack(compiled):
    """Ingress has a hash of the same headers, so each term of those is due twice."""
    found, due = hashed_terms(compiled, COMMON_FIELDS | AETH_FIELDS, 0)
    assert all(found[at, out] >= 1 + (at[0] in COMMON_FIELDS) for at, out in due)
    assert seeds_hold(compiled, "hash_ack", 0, opcode=0x11)
