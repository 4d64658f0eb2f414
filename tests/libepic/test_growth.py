"""Programs, the library and `epicc join` may each be built against another epic.h."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from epic.runtime.binding import library, library_path, runtime_includes
from epic.support import native
from epic.support.headers import declarations
from tests.support.common import DATA, ROOT, epicc

RELEASED = DATA / "released"
STRUCTS = ("options", "call", "counters", "group", "circle", "seat", "member", "connection", "rule", "traffic")
GROWN_JOIN = """
import dataclasses, pathlib, sys
from epic.runtime.binding import runtime_includes
from epic.support import native
native.RUNTIME[native.RUNTIME.index(native.INCLUDE)] = pathlib.Path(sys.argv.pop(1))
from epic.cli import join
def with_new_field(config, floor, write=join.group_image):
    grown = dataclasses.make_dataclass("Grown", [("added", int, 1)], bases=(type(config),), frozen=True)
    return write(grown(**vars(config)), floor)
if sys.argv.pop(1) == "True":
    join.group_image = with_new_field
join.command()
"""


def includes(header):
    return [header if each == native.INCLUDE else each for each in runtime_includes()]


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """The include directory of a later release, in which every struct has one more field."""
    directory = shutil.copytree(native.INCLUDE, tmp_path_factory.mktemp("grown") / "include")
    ends = rf"\}} epic_({'|'.join(STRUCTS)});"
    text, count = re.subn(ends, r"    uint64_t added;\n\g<0>", (directory / "epic.h").read_text())
    assert count == len(STRUCTS)
    (directory / "epic.h").write_text(text)
    return directory


@pytest.fixture(scope="module")
def grown_library(grown):
    return native.shared_library("epic", native.c_sources(runtime_includes()), includes(grown))


def grown_join(grown, sets_new_field=False):
    return ["env", "EPIC_JOIN=" + shlex.join([sys.executable, "-c", GROWN_JOIN, str(grown), str(sets_new_field)])]


def lines_of(tmp_path, header, shared_library, ways, before=(), flags=()):
    """What each of three ranks prints."""
    program, source = tmp_path / "structs", ROOT / "tests/programs/structs.c"
    command = ["cc", "-Wall", "-Werror", *flags, *native.include_flags(includes(header)), source, shared_library]
    subprocess.run([*command, "-o", program], check=True)
    lines = epicc("launch", "--ranks", 3, "--mode", "translated", "--", *before, program, *ways).stdout.splitlines()
    assert all(lines.count(line) == 3 for line in lines)
    return set(lines)


def test_the_first_sizes_are_the_released_headers():
    released, first = declarations(["epic.h"], [RELEASED]), library().c.first_sizes
    assert [getattr(first, name) for name in STRUCTS] == [released.sizeof(f"epic_{name}") for name in STRUCTS]


@pytest.mark.parametrize("name", STRUCTS)
def test_a_struct_ends_without_padding(name):
    """A later field could lie in it, where older programs leave garbage."""
    ffi = library().ffi
    _, last = ffi.typeof(f"epic_{name}").fields[-1]
    assert last.offset + ffi.sizeof(last.type) == ffi.sizeof(f"epic_{name}")


def test_a_released_program_runs_on_this_library(tmp_path):
    found = lines_of(tmp_path, RELEASED, library_path(is_public=True), ["connect", "open"])
    assert found == {"connect: right", "open: right"}


def test_a_released_program_runs_on_a_later_library_and_reads_its_images(tmp_path, grown, grown_library):
    found = lines_of(tmp_path, RELEASED, grown_library, ["connect", "open"], grown_join(grown))
    assert found == {"connect: right", "open: right"}


def test_a_new_field_of_a_group_reaches_only_a_library_that_knows_it(tmp_path, grown, grown_library):
    join = grown_join(grown, sets_new_field=True)
    assert lines_of(tmp_path, native.INCLUDE, grown_library, ["connect"], join) == {"connect: right"}
    assert lines_of(tmp_path, native.INCLUDE, library_path(is_public=True), ["connect"], join) == {
        "connect: `epicc join` is of another version than this library"
    }


def test_a_later_program_is_refused_only_where_it_sets_a_new_field(tmp_path, grown):
    found = lines_of(tmp_path, grown, library_path(is_public=True), ["connect"], flags=["-DSETS_NEW_FIELDS"])
    refusal = "1 the program sets fields that this older library does not know: upgrade libepic"
    assert found == {*(f"{each}: {refusal}" for each in ("call", "options", "group")), "counters: 0", "connect: right"}
