"""A worker's state on the wire: a JSON manifest, then the bytes of its arrays. Only plain data; no code travels."""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import msgspec
import numpy as np

from epic.runtime.arrays import Array
from epic.runtime.buffers import view_of
from epic.runtime.collectives import Collectives
from epic.support.errors import InputError, ToolError
from epic.support.stored import parse_versioned

VERSION = 1
_CHUNK_BYTES = 64 << 20  # Bounds the copy that a read-only buffer needs.
_MAX_DEPTH = 64
_SEQUENCES: dict[str, type] = {each.__name__: each for each in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, type] = {each.__name__: each for each in (dict, OrderedDict)}
# As text, since JSON has no infinities, and the state of a random generator has integers of 128 bits.
_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    type(None): (lambda _: 0, lambda _: None),
    bool: (bool, bool),
    int: (hex, lambda text: int(text, 16)),
    float: (float.hex, float.fromhex),
    complex: (repr, complex),
    str: (lambda text: text.encode("unicode_escape").decode(), lambda text: text.encode().decode("unicode_escape")),
}
_READERS = {kind.__name__: read for kind, (_, read) in _SCALARS.items()}
_FROM_ARRAY: dict[str, Callable[[Any], Any]] = {
    "bytes": bytes,
    "bytearray": bytearray,
    "generic": lambda array: array[()],
    "Parameter": lambda tensor: sys.modules["torch"].nn.Parameter(tensor, tensor.requires_grad),
}
Node = tuple[str, Any]


class _Buffer(msgspec.Struct):
    kind: str
    dtype: str
    shape: tuple[int, ...]
    requires_grad: bool = False


class _Manifest(msgspec.Struct):
    version: int
    buffers: list[_Buffer]
    root: Node


class SerializedState:
    """Refuses what it cannot carry before anything is sent. It refers to the state's arrays, and copies none."""

    def __init__(self, state: Any) -> None:
        self._buffers: list[_Buffer] = []
        self._arrays: list[Array] = []
        self._numbers: dict[int, int] = {}
        """By identity, so that tied weights stay tied."""
        self._manifest = msgspec.json.encode(_Manifest(VERSION, self._buffers, self._describe(state, ())))

    def send(self, pair: Collectives) -> None:
        for array in (np.array(len(self._manifest), "<u8"), np.frombuffer(self._manifest, np.uint8), *self._arrays):
            _broadcast(pair, np.ascontiguousarray(array))

    def _describe(self, value: Any, path: tuple[Any, ...]) -> Node:
        kind = type(value)
        if kind in _SCALARS:
            return kind.__name__, _SCALARS[kind][0](value)
        if len(path) > _MAX_DEPTH:
            raise InputError(f"{_name(path[:3])}... contains itself, or is nested more than {_MAX_DEPTH} deep")
        if kind in _SEQUENCES.values():
            return kind.__name__, [self._describe(item, (*path, index)) for index, item in enumerate(value)]
        if kind in _MAPPINGS.values():
            return kind.__name__, [[self._describe(each, (*path, item[0])) for each in item] for item in value.items()]
        if id(value) not in self._numbers:
            try:
                buffer, array = _as_buffer(value)
            except (InputError, TypeError, RuntimeError) as error:
                raise InputError(f"{_name(path)}: {error}") from None
            self._numbers[id(value)] = len(self._buffers)
            self._buffers.append(buffer)
            self._arrays.append(array)
        return "buffer", self._numbers[id(value)]


def _name(path: tuple[Any, ...]) -> str:
    return "state" + "".join(f"[{key!a}]" for key in path)


def _as_buffer(value: Any) -> tuple[_Buffer, Array]:
    kind, torch = type(value), sys.modules.get("torch")
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        view = view_of(value.resolve_conj().resolve_neg(), writable=False)
        return _Buffer(kind.__name__, view.type_name, view.array.shape, value.requires_grad), view.array
    if kind in (bytes, bytearray):
        return _Buffer(kind.__name__, "u1", (len(value),)), np.frombuffer(value, np.uint8)
    if kind is not np.ndarray and not isinstance(value, np.generic):
        raise InputError(f"a {kind.__name__} cannot be sent: use arrays, CPU tensors, numbers, text, lists and dicts")
    array = view_of(np.asarray(value), writable=False).array
    if np.dtype(array.dtype.str) != array.dtype:
        raise InputError(f"an array of {array.dtype} cannot be sent: view it as a plain type")
    return _Buffer("ndarray" if kind is np.ndarray else "generic", array.dtype.str, array.shape), array


def _chunks(array: Array) -> Iterator[Array]:
    if array.nbytes:
        data = array.reshape(-1).view(np.uint8)
        yield from (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))


def _broadcast(pair: Collectives, contiguous: Array) -> Array:
    for chunk in _chunks(contiguous):
        pair.broadcast(chunk)
    return contiguous


def receive(pair: Collectives) -> Any:
    text = _broadcast(pair, np.empty(int(_broadcast(pair, np.zeros((), "<u8"))), np.uint8)).tobytes().decode()
    manifest, values = parse_versioned(text, _Manifest, VERSION, "the worker's state"), []
    for buffer in manifest.buffers:
        value = _allocate(buffer)
        _broadcast(pair, view_of(value, writable=True).array)
        values.append(_FROM_ARRAY.get(buffer.kind, lambda same: same)(value))
    return _build(manifest.root, values)


def _allocate(buffer: _Buffer) -> Any:
    if buffer.kind not in ("Tensor", "Parameter"):
        return np.empty(buffer.shape, buffer.dtype)
    try:
        torch = import_module("torch")
    except ImportError:
        raise ToolError("the worker's state holds tensors, but PyTorch is not installed here") from None
    return torch.empty(buffer.shape, dtype=getattr(torch, buffer.dtype), device="cpu").requires_grad_(
        buffer.requires_grad
    )


def _build(node: Node, buffers: list[Any]) -> Any:
    kind, content = node
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_build(item, buffers) for item in content)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]((_build(key, buffers), _build(item, buffers)) for key, item in content)
    return buffers[content] if kind == "buffer" else _READERS[kind](content)
