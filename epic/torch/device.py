"""All that the backend asks of a GPU: pinned memory, and copies to and from it that run beside the caller's work."""

from __future__ import annotations

from functools import cache
from typing import Any, Protocol

import torch

from epic.support.errors import InputError
from epic.torch.arguments import Tensor


class Event(Protocol):
    def query(self) -> bool:
        """Whether all that its stream was given before it has finished."""


class Device:
    """Copies have a stream for each direction. They wait for no other, so start one only when its tensor is ready.

    Our threads name the device for each call, or CUDA would give every rank a context on the first GPU.
    """

    def __init__(self, device: Any) -> None:
        self._device = device
        self._downloads, self._uploads = torch.cuda.Stream(device), torch.cuda.Stream(device)

    def current_stream(self) -> Any:
        return torch.cuda.current_stream(self._device)

    def mark(self) -> Event:
        """The end of what this thread's current stream has been given so far."""
        if torch.cuda.is_current_stream_capturing():
            raise InputError("a CUDA graph cannot capture a call of the epic backend, which runs on the host")
        event: Event = self.current_stream().record_event()
        return event

    def pinned_like(self, tensor: Tensor) -> Tensor:
        """PyTorch caches pinned memory, and hands none out again while a copy still uses it."""
        with torch.cuda.device(self._device):
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)

    def download(self, pinned: Tensor, source: Tensor) -> Event:
        return self._copy(self._downloads, pinned, source)

    def upload(self, target: Tensor, pinned: Tensor) -> Event:
        return self._copy(self._uploads, target, pinned)

    def has_reached(self, event: Event) -> bool:
        with torch.cuda.device(self._device):
            return event.query()

    def _copy(self, stream: Any, target: Tensor, source: Tensor) -> Event:
        with torch.cuda.device(self._device), torch.cuda.stream(stream):
            target.copy_(source, non_blocking=True)
            event: Event = stream.record_event()
        return event


@cache
def device_named(device: Any) -> Device:
    return Device(device)
