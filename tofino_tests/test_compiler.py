"""The emitted programs, under the real Tofino compiler."""

import json
import re
import shutil
import struct
import zlib
from dataclasses import replace

import pytest

import epic
from epic.errors import InputError
from epic.ir import tofino
from epic.lab.compilers import check_bundle
from epic.lab.tofino import check_entries
from tests.support import EXAMPLES, compile_text, epicc


@pytest.mark.parametrize("spec", ["allreduce", "pod", "six", "mixed"])
def test_the_examples_compile(spec, target, tmp_path):
    if spec == "mixed" and not shutil.which("p4c-bm2-ss"):
        pytest.skip("needs p4c-bm2-ss on PATH")
    path = EXAMPLES / f"{spec}.epic"
    assert [verdict.error for verdict in check_bundle(epic.compile(path, target=target)) if verdict.error] == []
    done = epicc("compile", path, "--target", target, "--check", "--json", "-o", tmp_path)
    (usage,) = (check["usage"] for check in json.loads(done.stdout)["checks"] if check["compiler"] == "p4c-barefoot")
    assert 0 < usage["stages"][0] <= usage["stages"][1]
    assert usage["stateful_alus"][0] == tofino.LANES_PER_LAP + {"tofino": 4, "tofino2": 9}[target]


def test_the_most_memory_that_lowering_allows_compiles(target):
    text = f"""fabric f {{ switch s {{ memory = {tofino.MAX_MEMORY} }}  host h  link h -- s }}
        group g = h  collective c = barrier over g"""
    (verdict,) = check_bundle(compile_text(text, target=target))
    assert not verdict.error and verdict.memory_bytes > tofino.MAX_MEMORY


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


def test_the_hash_matrices_compute_the_crc_of_the_payload(compiled):
    """The embedded switch cannot tell whether the compiler reads a hash as it does. The assembled matrices can."""

    def column(lane, bit):
        payload = (1 << bit + 32 * (tofino.LANES - 1 - lane)).to_bytes(tofino.PAYLOAD, "big")
        return zlib.crc32(payload) ^ zlib.crc32(bytes(tofino.PAYLOAD))

    def lane_bits(text):
        return {(int(lane), int(bit)) for lane, bit in re.findall(r"\.lane(\d+)\[(\d+)\]", text)}

    columns, covered = {(lane, bit): column(lane, bit) for lane in range(tofino.LANES) for bit in range(32)}, set()
    for matrix in (compiled / "pipe/logs/mau.hashes.log").read_text().split("hashtable"):
        rows = [(int(index), lane_bits(terms)) for index, terms in re.findall(r"result\[(\d+)\] =(.*)", matrix)]
        inputs = lane_bits(matrix)
        for index, terms in rows if inputs else ():
            # Results leave in 16-bit halves.
            halves = [
                out for out in (index % 16, index % 16 + 16) if terms == {at for at in inputs if columns[at] >> out & 1}
            ]
            assert halves
            covered |= {(at, out) for at in terms for out in halves}
    assert covered == {(at, out) for at, value in columns.items() for out in range(32) if value >> out & 1}


@pytest.mark.parametrize("size", tofino.PAYLOAD_SIZES)
def test_the_hash_seeds_are_the_crc_of_the_constant_fields(compiled, size):
    ipv4 = struct.pack("!HH4xBBH8x", 0x45FF, 48 + size, 0xFF, 17, 0xFFFF)
    udp_and_bth = struct.pack("!2xHHH4xB7x", 4791, 28 + size, 0xFFFF, 0xFF)
    expected = zlib.crc32(b"\xff" * 8 + ipv4 + udp_and_bth + bytes(4 + size))
    table = re.search(
        rf"(?s)hash_action tbl_icrc_hash_head{size} .*?actions:", (compiled / "pipe/program.bfa").read_text()
    )
    seeds = [int(seed, 16) for seed in re.findall(r"seed: (0x\w+)", table[0])]
    assert {expected & 0xFFFF, expected >> 16} <= {seed >> shift & 0xFFFF for seed in seeds for shift in (0, 16, 32)}
