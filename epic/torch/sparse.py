"""The sum of sparse tensors. As on Gloo, each rank gathers all entries and adds them up, in the order of the ranks."""

from __future__ import annotations

import zlib
from collections.abc import Callable

import torch

from epic.runtime.communicator import Communicator
from epic.support.errors import CollectiveError, InputError
from epic.torch.arguments import Options, Tensor, name_of
from epic.torch.device import device_named
from epic.torch.staging import Staging


def sparse_allreduce(comm: Communicator, tensor: Tensor, options: Options) -> Callable[[Staging | None], None]:
    if name_of(options.op) != "SUM":
        raise InputError(f"the epic backend has no {name_of(options.op)} of sparse tensors, only SUM")
    callers_stream = None if tensor.is_cpu else device_named(tensor.device).current_stream()

    def on_host() -> None:
        tensor.copy_(_sum(comm, tensor._indices(), tensor._values(), tensor.shape, options.timeout))

    def on_device(staging: Staging) -> None:
        """The result has new memory, which PyTorch must not reuse while the caller's stream still works on it."""
        own = [staging.device.pinned_like(each) for each in (tensor._indices(), tensor._values())]
        staging.download(own[0], tensor._indices())
        staging.download(own[1], tensor._values())
        total = _sum(comm, own[0], own[1], tensor.shape, options.timeout)
        staging.upload(tensor, total)
        for part in (tensor._indices(), tensor._values()):
            part.record_stream(callers_stream)

    def run(staging: Staging | None) -> None:
        # The tensor gets new indices and values, which must be of its own kind.
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            if staging is None:
                return on_host()
            with staging.ending_the_group_on_failure():
                on_device(staging)

    return run


def _sum(comm: Communicator, indices: Tensor, values: Tensor, shape: torch.Size, timeout: float | None) -> Tensor:
    own = torch.sparse_coo_tensor(indices, values, shape, check_invariants=False).coalesce()
    form = f"{own.dtype}{list(shape)} with {own.sparse_dim()} sparse dimensions"
    headers = comm.allgather(torch.tensor([[own._nnz(), zlib.crc32(form.encode())]]), timeout=timeout)
    counts, forms = headers.T.tolist()
    for rank, other in enumerate(forms):
        if other != forms[comm.rank]:
            comm.abort()
            raise CollectiveError(f"ranks disagree: this one sums a sparse {form}, and rank {rank} does not")

    def gathered(entries: Tensor) -> Tensor:
        padded = entries.new_zeros(1, max(counts), *entries.shape[1:])
        padded[0, : len(entries)] = entries
        return torch.cat([row[:n] for row, n in zip(comm.allgather(padded, timeout=timeout), counts, strict=True)])

    return torch.sparse_coo_tensor(
        gathered(own.indices().T).T, gathered(own.values()), shape, check_invariants=False
    ).coalesce()
