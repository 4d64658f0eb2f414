"""What epic_connect_subgroup() refuses. The MPI tests join through it."""

import pytest

from epic.runtime.binding import library, own_sizes


@pytest.mark.parametrize("name", [None, b"", b"a/b", b"-x", b"a:1", b"a" * 65])
def test_a_subgroup_needs_a_plain_name(name):
    c, ffi = library().c, library().ffi
    comm = ffi.new("epic_comm **")
    status = c.epic_connect_subgroup_sized(ffi.NULL if name is None else name, 0, 0, 1, ffi.NULL, comm, own_sizes())
    error = ffi.string(c.epic_error(comm[0]))
    c.epic_close(comm[0])
    assert (status, error) == (c.EPIC_ERROR_ARGUMENT, b"a subgroup's name has 1 to 64 letters, digits and dots")
