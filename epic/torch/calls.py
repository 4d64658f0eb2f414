"""Starts a group's calls in the background, and shows each to the profiler and the Flight Recorder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import torch

from epic.runtime.communicator import Communicator
from epic.support.errors import CollectiveError, InputError
from epic.torch.arguments import NAME, Tensor, device_of, plain
from epic.torch.device import device_named
from epic.torch.messages import COLLECTIVE_TAG, Messages
from epic.torch.recorder import GroupRecord, dump_after_failure
from epic.torch.staging import Staging, Step, plan_for
from epic.torch.work import Work, after


class Call:
    """What observers see of a call. `operation` has the names that Gloo and NCCL use, such as "send 0->1"."""

    def __init__(self, operation: str, inputs: Sequence[Tensor] = (), outputs: Sequence[Tensor] = ()) -> None:
        self.operation, self.inputs, self.outputs = operation, inputs, outputs
        self._profiled: Any = None

    def begin(self, record: GroupRecord, timeout: float, is_message: bool = False) -> None:
        self.entry = record.enter(self.operation, self.inputs, self.outputs, timeout, is_message)
        if torch.autograd._profiler_enabled():
            name, self._profiled = f"{NAME}:{self.operation.split()[0]}", torch.futures.Future()
            event = torch._C._autograd._record_function_with_args_enter(name, *(self.inputs or self.outputs))
            # Only so does the thread that ends the event know the caller's profiler.
            torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(event, self._profiled)

    @property
    def is_profiled(self) -> bool:
        return self._profiled is not None

    def end(self, error: BaseException | None) -> None:
        self.entry.retire(error is None)
        if self._profiled is not None:
            self._profiled.set_result(None)
        if isinstance(error, CollectiveError):
            dump_after_failure(self.entry.group.global_rank)

    def run(self, action: Callable[[], object]) -> None:
        """The call ends before anyone who waits for it wakes."""
        try:
            with torch.inference_mode():  # The caller may be in it, and then only that may write to its tensors.
                action()
        except BaseException as error:
            self.end(error)
            raise
        self.end(None)


class Calls:
    def __init__(
        self, comm: Communicator, messages: Messages, record: GroupRecord, device_types: Sequence[str]
    ) -> None:
        self._device_types = device_types
        self._comm, self._messages, self._record = comm, messages, record

    def run_steps(self, call: Call, steps: Sequence[Step], results: Sequence[Tensor], timeout: float | None) -> Work:
        def run(staging: Staging | None) -> None:
            if staging:
                for plan in plans:
                    staging.run(plan)
            else:
                for step in steps:
                    step.run(step.inputs, step.outputs)

        device = device_of([each for step in steps for each in (*step.inputs, *step.outputs)])
        plans = [plan_for(step) for step in steps] if device else []
        return self.submit(call, run, device, results, timeout)

    def submit(
        self,
        call: Call,
        action: Callable[[Staging | None], object],
        device: Any,
        results: Sequence[Tensor],
        timeout: float | None,
    ) -> Work:
        def start() -> None:
            call.entry.start()
            action(staging)

        self._comm._require_owner()
        staging = self._staging(device, timeout)
        call.begin(self._record, timeout or self._comm._timeout)
        try:
            return Work([self._comm.submit(call.run, start)], results, device)
        except InputError as error:
            call.end(error)
            raise

    def exchange(
        self,
        call: Call,
        sent: Mapping[int, Tensor],
        received: Mapping[Any, Tensor],
        tag: int,
        timeout: float | None,
        results: Sequence[Tensor] | None = None,
    ) -> Work:
        """Sends and receives, each by the other rank. A receive from any rank is under None."""
        self._comm._require_owner()
        for peer in (*sent, *received):
            if peer is not None and not 0 <= peer < self._comm.size:
                raise InputError(f"there is no rank {peer}: the group has {self._comm.size}")
        sources, targets = ({peer: plain(each) for peer, each in side.items()} for side in (sent, received))
        written = {_memory_of(each) for each in received.values()}
        sources |= {peer: sources[peer].clone() for peer, each in sent.items() if _memory_of(each) in written}
        device = device_of([*sources.values(), *targets.values()])
        staging = self._staging(device, timeout)
        buffers = {peer: staging.device.pinned_like(each) for peer, each in targets.items()} if staging else targets

        def conclude() -> None:
            for part in parts:
                part.result()
            if staging:
                for peer, target in targets.items():
                    staging.upload(target, buffers[peer])

        call.begin(self._record, timeout or self._comm._timeout, is_message=tag != COLLECTIVE_TAG)
        call.entry.start()
        try:
            parts = [self._send(each, peer, tag, timeout, staging) for peer, each in sources.items()]
            parts += [self._messages.receive(each, peer, tag, timeout) for peer, each in buffers.items()]
        except BaseException as error:
            call.end(error)
            raise
        # The profiler takes an event for asynchronous only if another thread ends it.
        concluded = after(parts, partial(call.run, conclude), apart=bool(staging) or call.is_profiled)
        # A call of several parts fails with the first, while the others may wait on.
        futures: list[Future[Any]] = [concluded] if len(parts) == 1 else [*parts, concluded]
        sender = parts[-1] if received and tag != COLLECTIVE_TAG else None
        return Work(futures, list(received.values()) if results is None else results, device, sender)

    def _staging(self, device: Any, timeout: float | None) -> Staging | None:
        if device and device.type not in self._device_types:
            raise InputError(f"this process group has no backend for {device.type} tensors")
        return Staging(device_named(device), self._comm, timeout) if device else None

    def _send(self, tensor: Tensor, peer: int, tag: int, timeout: float | None, staging: Staging | None) -> Future[int]:
        if not staging:
            return self._messages.send(tensor, peer, tag, timeout)
        pinned = staging.device.pinned_like(tensor)
        return self._messages.send(
            pinned, peer, tag, timeout, torch.inference_mode()(lambda: staging.download(pinned, tensor))
        )


def _memory_of(tensor: Tensor) -> int:
    inner: Tensor = getattr(tensor, "elem", tensor)  # The result of a functional collective wraps a tensor.
    return int(inner.untyped_storage().data_ptr())
