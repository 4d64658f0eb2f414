"""Python takes its structs and prototypes from the C headers."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import pytest

from epic.control.telemetry import records
from epic.ir import host
from epic.ir.types import Algorithm
from epic.runtime.binding import library, runtime_includes
from epic.support import headers
from epic.support.errors import InputError
from tests.support.internals import internals

STRUCTS = {
    "epic_connection": host.Connection,
    "epic_member": host.Member,
    "epic_seat": host.RingPosition,
    "epic_circle": host.RingConfig,
    "epic_rule": host.Rule,
    "epic_traffic": host.TrafficConfig,
    "epic_group": host.GroupConfig,
    "epic_call": host.Call,
    "epic_options": host.Options,
    "epic_counters": host.Counters,
}


@pytest.mark.parametrize("struct", STRUCTS)
def test_a_class_has_the_fields_of_its_struct(struct):
    assert {each.name for each in fields(STRUCTS[struct])} == dict(library().ffi.typeof(struct).fields).keys()


def test_algorithms_are_numbered_as_in_c():
    assert [getattr(library().c, f"EPIC_{each.name}") for each in Algorithm] == list(range(len(Algorithm)))


def test_a_field_that_c_lacks_is_an_error():
    with pytest.raises(TypeError, match="epic_seat has no field port"):
        library().new("epic_circle", {"seats": ({"port": 1},)})


@pytest.mark.parametrize("number", [-1, 1 << 32])
def test_a_number_that_does_not_fit_is_an_error(number):
    with pytest.raises(InputError, match="out of range for epic_options"):
        library().new("epic_options", host.Options(takes_turns=number))


def test_a_struct_keeps_alive_what_it_points_to():
    group = library().new("epic_group", {"members": ({"qpns": (7, 8)},), "local_fabric": "path"})
    gc.collect()
    others = [library().ffi.new("uint8_t[]", b"\xff" * size) for size in range(1, 200)]
    assert others and list(group.members[0].qpns[0:2]) == [7, 8] and library().text(group.local_fabric) == "path"


def test_only_the_first_process_parses_c():
    library()
    script = "import sys, epic.runtime.binding as b; b.library(); print({'cffi', 'pycparser'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_threads_that_race_get_the_same_types(monkeypatch):
    together, run_path = threading.Barrier(3), headers.runpy.run_path
    monkeypatch.setattr(headers, "_loaded", {})
    monkeypatch.setattr(headers.runpy, "run_path", lambda path: (together.wait(60), run_path(path))[1])
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: headers.declarations(["epic.h"], runtime_includes()), range(3)))) == 1


def test_records_are_read_as_the_probe_writes_them():
    """records.py has a layout of its own, since reading stored files must need no C compiler."""
    c, ffi = internals().c, internals().ffi
    renamed = {"number_again": "again"}
    assert [(name, records.RECORD[name].itemsize, records.RECORD.fields[name][1]) for name in records.RECORD.names] == [
        (renamed.get(name, name.removesuffix("_ns")), ffi.sizeof(field.type), field.offset)
        for name, field in ffi.typeof("probe_record").fields
    ]
    assert records.RECORD.itemsize == ffi.sizeof("probe_record")
    assert records.HEADER.size == ffi.sizeof("probe_header") == ffi.offsetof("probe_page", "records")
    assert (c.PROBE_VERSION, c.PROBE_CLOSED, c.PROBE_LEFT_SWITCHES) == (
        records.VERSION,
        records.CLOSED,
        records.LEFT_SWITCHES,
    )

    numbers = {name: value for value, name in enumerate(records.Header._fields) if not name.endswith("_bytes")}
    written = numbers | {"magic": records.MAGIC, "ranks": 99, "error": b"why"}
    page = ffi.new("probe_header *", written | {"silent": (2, [5, 6]), "behind": (8, list(range(8)))})
    header = records.Header._make(records.HEADER.unpack(ffi.buffer(page)))
    assert {name: getattr(header, name) for name in written} == written | {"error": "why"}
    assert (header.silent, header.behind) == ((2, (5, 6)), (8, tuple(range(8))))


CONVERTED_TWICE = """
import gc, itertools, sys
from epic.ir.host import Call
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.runtime.binding import library

def barrier():
    return Call(Kind.BARRIER, DType.INT32, Operator.SUM, 0, Algorithm.TREE, 0, 0)

class Interruption:
    def __del__(self):
        library().new("epic_call", call)

def collect_after_chosen_event(*_):
    if next(events) == chosen:
        gc.enable()

kept = [library().new("epic_call", barrier())]
for chosen in range(30):
    gc.disable()
    call, events, cycle = barrier(), itertools.count(), Interruption()
    cycle.cycle, cycle = cycle, None
    kept += [{} for _ in range(1000)]  # Makes a collection due, and leaves no dict to be reused without one.
    sys.setprofile(collect_after_chosen_event)
    library().new("epic_call", call)
    sys.setprofile(None)
    gc.collect()
"""


def test_a_value_survives_being_converted_during_its_own_conversion():
    """A collection stands in for another thread. In Python 3.11, two vars() of one object then share their memory."""
    subprocess.run([sys.executable, "-X", "dev", "-c", CONVERTED_TWICE], check=True, timeout=60)
