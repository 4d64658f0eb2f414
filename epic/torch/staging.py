"""Calls on a device's tensors, made through pinned memory.

A long call goes in chunks: while one is on the network, the next comes from the device and the last goes back to it.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from epic.runtime.communicator import Communicator
from epic.support.errors import CollectiveError, InputError
from epic.torch.arguments import Tensor
from epic.torch.device import Device, Event

CHUNK_BYTES = 8 << 20
_UPLOADS_IN_FLIGHT = 2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1e-5, 2e-4


class Step(NamedTuple):
    """What a call does to some tensors. In place, the same object is an input and an output."""

    run: Callable[[Sequence[Tensor], Sequence[Tensor]], object]
    """Takes the inputs and the outputs, or chunks of them, in host memory."""
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    width: int = 0
    """Unless it is 0, each tensor is rows of so many elements, and the step may be run on any range of columns."""
    rows: int = 1
    """How many rows its larger side has."""


class Staging:
    """One call's copies. The caller's thread makes it, and another uses it once the caller's stream has caught up."""

    def __init__(self, device: Device, comm: Communicator, timeout: float | None) -> None:
        self.device, self._comm, self._timeout = device, comm, timeout or comm._timeout
        self._ready = device.mark()

    def await_caller(self) -> None:
        """Outputs wait for it too, since earlier kernels may still use their memory."""
        self._await(self._ready, "the work that its CUDA stream had before the call")

    def download(self, pinned: Tensor, source: Tensor) -> None:
        self.await_caller()
        self._await(self.device.download(pinned, source))

    def upload(self, target: Tensor, pinned: Tensor) -> None:
        self.await_caller()
        self._await(self.device.upload(target, pinned))

    @contextmanager
    def ending_the_group_on_failure(self) -> Iterator[None]:
        """Or the other ranks would take this one's next call for the one that it could not make."""
        try:
            yield
        except (CollectiveError, InputError):
            raise
        except BaseException:
            self._comm.abort()
            raise

    def run(self, plan: Plan) -> None:
        with self.ending_the_group_on_failure():
            self.await_caller()
            self._pipeline(plan.step)
            for output, contiguous in plan.copies_back:
                self.upload(output, contiguous)

    def _pipeline(self, step: Step) -> None:
        chunks, uploads = _chunks(step), deque[list[Event]]()
        following = self._fetch(chunks[0])
        try:
            if len(chunks) > 1:
                self._require_same_width(step.width)
            for index, chunk in enumerate(chunks):
                inputs, outputs, downloads = following
                if index + 1 < len(chunks):
                    following = self._fetch(chunks[index + 1])
                self._await_all(downloads)
                step.run(inputs, outputs)
                uploads.append([self.device.upload(*pair) for pair in zip(chunk.outputs, outputs, strict=True)])
                if len(uploads) >= _UPLOADS_IN_FLIGHT:
                    self._await_all(uploads.popleft())
        finally:  # Also after a failure, since the caller may then free its tensors.
            for copies in (following[2], *uploads):
                self._await_all(copies)

    def _fetch(self, chunk: Step) -> tuple[list[Tensor], list[Tensor], list[Event]]:
        pinned = {id(each): each for each in (*chunk.inputs, *chunk.outputs)}
        pinned = {key: self.device.pinned_like(each) for key, each in pinned.items()}
        inputs, outputs = ([pinned[id(each)] for each in side] for side in (chunk.inputs, chunk.outputs))
        return inputs, outputs, [self.device.download(*pair) for pair in zip(inputs, chunk.inputs, strict=True)]

    def _require_same_width(self, width: int) -> None:
        """The communicator compares only chunks, and those of a shorter call may be the first of a longer one."""
        widths = self._comm.allgather(np.array([width]), timeout=self._timeout).tolist()
        for rank, other in enumerate(widths):
            if other != width:
                self._comm.abort()
                raise CollectiveError(
                    f"ranks disagree: this one's call has {width} elements, and rank {rank}'s {other}"
                )

    def _await_all(self, events: Sequence[Event]) -> None:
        for event in events:
            self._await(event)

    def _await(self, event: Event, what: str = "a copy between the GPU and the host") -> None:
        """CUDA's own wait has no timeout."""
        deadline, pause = time.monotonic() + self._timeout, _SHORTEST_PAUSE
        while not self.device.has_reached(event):
            if event is self._ready and self._comm._membership.is_aborted:
                raise CollectiveError("the process group was aborted")
            if time.monotonic() > deadline:
                self._comm.abort()
                raise CollectiveError(f"rank {self._comm.rank} timed out after {self._timeout:g} s waiting for {what}")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)


class Plan(NamedTuple):
    step: Step
    copies_back: list[tuple[Tensor, Tensor]]
    """Each strided output, with the contiguous tensor that the step has in its place."""


def plan_for(step: Step) -> Plan:
    """On the caller's stream. A rank whose tensors are strided or overlap must still make the same chunks as others."""
    if step.width <= _chunk_width(step):
        return Plan(step, [])
    own = {id(each): each for each in (*step.inputs, *step.outputs)}
    own = {key: each if each.is_contiguous() else _copy_of(each) for key, each in own.items()}
    inputs, outputs = ([own[id(each)] for each in side] for side in (step.inputs, step.outputs))
    inputs = [_copy_of(each) if _is_overwritten_early(each, outputs, step.width) else each for each in inputs]
    copies_back = [(given, used) for given, used in zip(step.outputs, outputs, strict=True) if given is not used]
    return Plan(step._replace(inputs=inputs, outputs=outputs), copies_back)


def _copy_of(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _is_overwritten_early(input: Tensor, outputs: Sequence[Tensor], width: int) -> bool:
    """Whether a chunk's result could land on other columns of the input."""
    row_bytes = width * input.element_size()
    offsets = ((output.data_ptr() - input.data_ptr(), output.nbytes) for output in outputs)
    return any(-length < offset < input.nbytes and offset % row_bytes for offset, length in offsets)


def _chunk_width(step: Step) -> int:
    element_bytes = [*step.inputs, *step.outputs][0].element_size() if step.width else 1
    return max(1, CHUNK_BYTES // (element_bytes * step.rows))


def _chunks(step: Step) -> list[Step]:
    width = _chunk_width(step)
    if step.width <= width:
        return [step]
    tables = {id(each): each.view(-1, step.width) for each in (*step.inputs, *step.outputs)}
    chunks = []
    for start in range(0, step.width, width):
        parts = {key: table[:, start : start + width] for key, table in tables.items()}
        inputs, outputs = ([parts[id(each)] for each in side] for side in (step.inputs, step.outputs))
        chunks.append(Step(step.run, inputs, outputs))
    return chunks
