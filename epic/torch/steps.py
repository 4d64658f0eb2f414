"""Each collective of torch.distributed as steps on a communicator. Arguments are checked in the caller's thread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from epic.runtime.collectives import Op
from epic.runtime.communicator import Communicator
from epic.support.errors import InputError
from epic.torch.arguments import Options, Reduction, Tensor, one_for_each, plain, require_alike
from epic.torch.staging import Step

Tensors = Sequence[Tensor]


def are_even(parts: Tensors) -> bool:
    return len({part.numel() for part in parts}) == 1


def _width(part: Tensor, whole: Tensor, ranks: int) -> int:
    """Tensors that do not fit each other go to the communicator whole, so that its error has their own lengths."""
    return int(part.numel()) if (whole.dtype, whole.numel()) == (part.dtype, ranks * part.numel()) else 0


def broadcast(comm: Communicator, tensor: Tensor, options: Options) -> Step:
    def run(inputs: Tensors, outputs: Tensors) -> None:
        comm.broadcast((inputs or outputs)[0], options.root, timeout=options.timeout)

    data = plain(tensor)
    return Step(run, [data], [], data.numel()) if comm.rank == options.root else Step(run, [], [data], data.numel())


def allreduce(comm: Communicator, tensor: Tensor, options: Options) -> Step:
    def run(inputs: Tensors, outputs: Tensors) -> None:
        how.run(comm.allreduce, inputs[0], outputs[0], timeout=options.timeout)

    how, data = Reduction(options.op, tensor.dtype, comm.size), plain(tensor)
    return Step(run, [data], [data], data.numel())


def reduce(comm: Communicator, input: Tensor, output: Tensor, options: Options) -> Step:
    def run(inputs: Tensors, outputs: Tensors) -> None:
        out = (outputs or inputs)[0]
        how.run(comm.reduce, inputs[0], out, bool(outputs), root=options.root, timeout=options.timeout)

    how, data = Reduction(options.op, input.dtype, comm.size), plain(input)
    if comm.rank != options.root:
        return Step(run, [data], [], data.numel())
    return Step(run, [data], [data if output is input else plain(output)], data.numel())


def reduce_scatter(comm: Communicator, output: Tensor, input: Tensor, options: Options) -> Step:
    def run(inputs: Tensors, outputs: Tensors) -> None:
        how.run(comm.reduce_scatter, inputs[0], outputs[0], timeout=options.timeout)

    how, whole, part = Reduction(options.op, input.dtype, comm.size), plain(input), plain(output)
    return Step(run, [whole], [part], _width(part, whole, comm.size), comm.size)


def reduce_scatter_parts(comm: Communicator, output: Tensor, parts: Tensors, options: Options) -> list[Step]:
    def run(inputs: Tensors, outputs: Tensors) -> None:
        whole = torch.cat([each.reshape(-1) for each in inputs])
        how.run(comm.reduce_scatter, whole, outputs[0], timeout=options.timeout)

    require_alike(parts[comm.rank], output)
    if not are_even(parts):  # Copies, since the output may be in the memory of a later part.
        return [
            reduce(comm, part.detach().clone(), output, options._replace(root=root)) for root, part in enumerate(parts)
        ]
    how, out = Reduction(options.op, output.dtype, comm.size), plain(output)
    return [Step(run, [plain(part) for part in parts], [out], out.numel(), comm.size)]


def allgather(comm: Communicator, output: Tensor, input: Tensor, options: Options) -> Step:
    def run(inputs: Tensors, outputs: Tensors) -> None:
        comm.allgather(inputs[0], out=outputs[0], timeout=options.timeout)

    part, whole = plain(input), plain(output)
    return Step(run, [part], [whole], _width(part, whole, comm.size), comm.size)


def allgather_parts(comm: Communicator, parts: Tensors, input: Tensor, options: Options) -> Step:
    def evenly(inputs: Tensors, outputs: Tensors) -> None:
        rows = comm.allgather(inputs[0].reshape(1, inputs[0].numel()), timeout=options.timeout)
        for part, row in zip(outputs, rows, strict=True):
            part.copy_(row.reshape(part.shape))

    def unevenly(inputs: Tensors, outputs: Tensors) -> None:
        outputs[comm.rank].copy_(inputs[0].reshape(outputs[comm.rank].shape))
        for root, part in enumerate(outputs):
            comm.broadcast(part, root, timeout=options.timeout)

    targets, own = [plain(each) for each in one_for_each(comm.size, parts)], plain(input)
    require_alike(own, targets[comm.rank])
    return Step(evenly, [own], targets, own.numel(), comm.size) if are_even(targets) else Step(unevenly, [own], targets)


def reduce_scatter_with_allgather(comm: Communicator, outputs: Tensors, inputs: Tensors, options: Options) -> Step:
    """Each pair has the reduce-scatter's tensor first."""

    def run(inputs: Tensors, outputs: Tensors) -> None:
        def both(data: Tensor, op: Op, **more: Any) -> None:
            comm.reduce_scatter_with_allgather(data, inputs[1], op, gathered=outputs[1], **more)

        how.run(both, inputs[0], outputs[0], timeout=options.timeout)

    how = Reduction(options.op, inputs[0].dtype, comm.size)
    return Step(run, [plain(each) for each in inputs], [plain(each) for each in outputs])


def alltoall_parts(comm: Communicator, outputs: Tensors, inputs: Tensors, options: Options) -> Step:
    def run(inputs: Tensors, outputs: Tensors) -> None:
        sent, received = [each.numel() for each in inputs], [each.numel() for each in outputs]
        whole = torch.cat([each.reshape(-1) for each in inputs])
        result = comm.alltoall(whole, send_counts=sent, receive_counts=received, timeout=options.timeout)
        for target, part in zip(outputs, result.split(received), strict=True):
            target.copy_(part.reshape(target.shape))

    sources, targets = ([plain(each) for each in one_for_each(comm.size, side)] for side in (inputs, outputs))
    if len({each.dtype for each in (*inputs, *outputs)}) > 1:
        raise InputError("the tensors of an all_to_all must all have the same type")
    return Step(run, sources, targets)


def alltoall(
    comm: Communicator, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int], options: Options
) -> Step:
    def run(inputs: Tensors, outputs: Tensors) -> None:
        comm.alltoall(inputs[0], out=outputs[0], send_counts=sent, receive_counts=received, timeout=options.timeout)

    data, out = plain(input), plain(output)
    sent, received = _counts(data, input_rows, comm.size), _counts(out, output_rows, comm.size)
    return Step(run, [data], [out])


def _counts(tensor: Tensor, rows: list[int], ranks: int) -> list[int]:
    parts = rows or [len(tensor) // ranks] * ranks
    if len(parts) != ranks or sum(parts) != len(tensor):
        raise InputError(f"{len(tensor)} rows cannot be split among {ranks} ranks as {parts}")
    return [part * tensor.shape[1:].numel() for part in parts]
