"""A GPU for the staging logic to run on, with the part of `torch.cuda` that epic/torch/device.py uses.

Each stream is a thread that runs its copies late and in order, and nothing orders one stream against another. Host code
can see a tensor's shape and take views of it, but never touch its elements. New memory holds rubbish.
"""

import queue
import threading
import time
import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

import epic.torch.device

DEVICE = torch.device("cuda", 0)
_HARMLESS = {"__get__", "__getitem__", "__len__", "view", "view_as_real", "detach", "unbind", "chunk", "split", "dim"}
_HARMLESS |= {"numel", "element_size", "data_ptr", "untyped_storage", "_indices", "_values"}
_local = threading.local()
pinned = weakref.WeakValueDictionary()
"""The pinned tensors that are alive."""
futures_devices = []
is_capturing = False


class Stream:
    def __init__(self, device=None):
        self._work, self.copies = queue.SimpleQueue(), 0
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        while True:
            with torch.inference_mode():
                self._work.get()()

    def enqueue(self, action):
        self._work.put(action)

    def record_event(self):
        reached = threading.Event()
        self.enqueue(reached.set)
        return SimpleNamespace(query=reached.is_set, synchronize=reached.wait)

    def copy(self, target, source):
        self.copies += 1
        self.enqueue(lambda: time.sleep(0.001))
        self.enqueue(lambda: _copy_now(target, source))


def _copy_now(target, source):
    with torch._C.DisableTorchFunctionSubclass(), torch.inference_mode(target.is_inference()), torch.no_grad():
        target.copy_(source)


_default = Stream()


def current_stream(device=None):
    return getattr(_local, "stream", _default)


@contextmanager
def stream(chosen):
    before, _local.stream = current_stream(), chosen
    yield
    _local.stream = before


def _rubbish(shape, dtype):
    return torch.full(shape, 77).to(dtype)


class OnDevice(torch.Tensor):
    device, is_cpu, is_cuda = DEVICE, False, True

    def record_stream(self, _):
        """Its memory is never handed out again."""

    def clone(self, memory_format=None):
        copy = _rubbish(self.shape, self.dtype).as_subclass(OnDevice)
        current_stream().copy(copy, self)
        return copy

    @classmethod
    def __torch_function__(cls, function, types, given=(), named=None):
        if function.__name__ == "copy_":
            assert named == {"non_blocking": True}
            assert all(isinstance(each, cls) or each.is_sparse or id(each) in pinned for each in given)
            return current_stream().copy(*given)
        assert function.__name__ in _HARMLESS or function.__name__.startswith("is_"), f"the host ran {function}"
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*given, **named or {})
            if isinstance(result, tuple) and result and isinstance(result[0], torch.Tensor):
                return tuple(each.as_subclass(cls) for each in result)
            return result.as_subclass(cls) if isinstance(result, torch.Tensor) else result

    def __iter__(self):
        return iter(self.unbind())


def to_device(tensor):
    return torch.Tensor._make_subclass(OnDevice, tensor.clone())


def to_host(tensor):
    """After the work of the current stream alone."""
    copy = torch.empty(tensor.shape, dtype=tensor.dtype)
    if tensor.is_sparse:
        copy = copy.zero_().to_sparse(tensor._indices().shape[0])
    current_stream().enqueue(lambda: _copy_now(copy, tensor))
    current_stream().record_event().synchronize()
    return copy


def keep_busy():
    current_stream().enqueue(lambda: time.sleep(0.03))


def _empty(shape, dtype, device, pin_memory):
    assert device == "cpu" and pin_memory
    tensor = _rubbish(shape, dtype)
    pinned[id(tensor)] = tensor
    return tensor


def _start_future(future, *, devices=None):
    futures_devices.append(devices)
    torch._C.Future.__init__(future, [])


def install():
    cuda = SimpleNamespace(Stream=Stream, stream=stream, current_stream=current_stream, device=nullcontext)
    cuda.is_current_stream_capturing = lambda: is_capturing
    epic.torch.device.torch = SimpleNamespace(cuda=cuda, empty=_empty)
    torch.futures.Future.__init__ = _start_future
    torch.cuda.get_device_capability = lambda _: (9, 0)
    torch.distributed.distributed_c10d.has_torch_function = lambda _: False
