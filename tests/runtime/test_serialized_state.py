"""What a worker's state may hold. The pair is a queue, so that only the encoding is under test."""

import collections

import numpy as np
import pytest

import epic
from epic.runtime import serialized_state
from tests.support.common import need


class Wire(collections.deque):
    is_sending = True

    def broadcast(self, chunk):
        if self.is_sending:
            self.append(chunk.tobytes())
        else:
            chunk[:] = np.frombuffer(self.popleft(), np.uint8)


def carried(state):
    wire = Wire()
    serialized_state.SerializedState(state).send(wire)
    wire.is_sending = False
    received = serialized_state.receive(wire)
    assert not wire
    return received


def test_plain_data_keeps_its_types_and_values():
    state = {
        "numbers": [0, -(2**200), True, None, -0.0, float("nan"), float("-inf"), 0.1, complex(1, float("inf"))],
        "text": ("", 'é\\n\0"\udc80😀', b"", b"\0\xff", bytearray(b"a")),
        (1, "key"): collections.OrderedDict([(2, {3}), (1, frozenset([b"b"]))]),
        "scalars": [np.float32(0.1), np.float64(2), np.bool_(True), np.str_("a"), np.datetime64("2020-01-02")],
        "generator": np.random.default_rng(1).bit_generator.state,
    }
    assert repr(carried(state)) == repr(state)
    assert list(map(type, carried(state)["scalars"])) == list(map(type, state["scalars"]))


def test_arrays_of_any_layout(monkeypatch):
    monkeypatch.setattr(serialized_state, "_CHUNK_BYTES", 7)
    grid = np.arange(24).reshape(4, 6)
    arrays = [grid, grid.T, grid[::-2, 1::2], grid[0, ::2], grid.astype(">f4"), grid > 3, np.array(2j), grid[:0]]
    arrays += [np.broadcast_to(np.int8(3), (2, 2)), np.array(["ab", "c"]), grid.astype("m8[s]")]
    *received, tied = carried([*arrays, grid])
    for got, sent in zip(received, arrays, strict=True):
        assert (type(got), got.dtype, got.shape, got.tobytes()) == (np.ndarray, sent.dtype, sent.shape, sent.tobytes())
        assert got.flags.writeable
    assert tied is received[0]


def test_tensors():
    need(modules=["torch"])
    import torch

    grid = torch.arange(6.0).reshape(2, 3)
    tensors = [grid.T, grid.bfloat16(), grid > 2, torch.tensor(3), (grid * 1j).conj(), torch.nn.Parameter(grid)]
    tensors += [torch.empty(0, 2), torch.tensor(1.5, dtype=torch.bfloat16), grid.clone().requires_grad_()]
    for got, sent in zip(carried(tensors), tensors, strict=True):
        assert (type(got), got.dtype, got.requires_grad) == (type(sent), sent.dtype, sent.requires_grad)
        assert torch.equal(got, sent)
    for refused, message in ((grid.to_sparse(), "dense"), (grid.to("meta"), "CPU"), (torch.nn.Tanh(), "a Tanh")):
        with pytest.raises(epic.InputError, match=rf"state\[0\]: .*{message}"):
            serialized_state.SerializedState([refused])


def test_what_would_not_arrive_as_it_left_is_refused():
    loop = []
    loop.append(loop)
    for state, message in (
        (np.array([None]), "Python objects"),
        (np.zeros(1, "i4,f4"), "view it as a plain type"),
        (np.ma.masked_array([1]), "a MaskedArray"),
        (collections.defaultdict(list), "a defaultdict"),
        ({"f": [print]}, r"state\['f'\]\[0\]: a builtin"),
        (loop, "contains itself"),
    ):
        with pytest.raises(epic.InputError, match=message):
            serialized_state.SerializedState(state)


def test_another_version_is_refused(monkeypatch):
    wire = Wire()
    serialized_state.SerializedState(1).send(wire)
    wire.is_sending = False
    monkeypatch.setattr(serialized_state, "VERSION", 0)
    with pytest.raises(epic.InputError, match="format version 1"):
        serialized_state.receive(wire)
