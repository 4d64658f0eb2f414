"""Importing this registers the `epic` backend of torch.distributed."""

from __future__ import annotations

import ctypes
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from epic.control.client.environment import is_reproducible
from epic.control.client.session import Membership
from epic.runtime.arguments import call_tolerance, checked_timeout, group_tolerance, job_tolerance
from epic.runtime.comm import OwnNics
from epic.runtime.communicator import Communicator
from epic.support.errors import InputError
from epic.torch.arguments import DEVICE_TYPES, NAME, current_tolerance
from epic.torch.functional import take_over_functional_collectives
from epic.torch.group import ProcessGroupEpic
from epic.torch.mixed import GroupRequest, MixedGroup
from epic.torch.recorder import join_pytorchs_dumps

__all__ = ["Options", "process_group", "reduce_scatter_with_allgather", "tolerance"]


@dataclass(frozen=True)
class Options:
    """For `pg_options`. `tolerance` is "ring", "default" or a number, in place of EPIC_TOLERANCE."""

    tolerance: float | str | None = None


_lent: list[Communicator] = []
"""That of `process_group`, while its block runs."""
_inherited: list[Any] = []
"""In a forked child, the default groups that its forebears had at the forks."""


def _after_fork() -> None:
    _inherited.append(dist.group.WORLD)
    if isinstance(dist.group.WORLD, ProcessGroupEpic):
        # Never freed: on rank 0 the store's destructor would stop the parent's server, and abort the child.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dist.distributed_c10d._get_default_store()))


os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def process_group(comm: Communicator) -> Iterator[None]:
    """Runs torch.distributed on a communicator, which stays open afterwards and can then migrate.

    It needs no store, so it does not depend on the host of rank 0.
    """
    if dist.is_initialized():
        raise InputError("torch.distributed is already initialized: use this in place of init_process_group")
    _lent.append(comm)
    try:
        dist.init_process_group(NAME, store=dist.HashStore(), rank=comm.rank, world_size=comm.size)
        yield
    except BaseException:
        if dist.is_initialized():
            # Or their ends would wait for calls that the others will never make.
            for group in dist.distributed_c10d._world.pg_map:
                group.abort()
        raise
    finally:
        try:
            if dist.is_initialized():
                dist.destroy_process_group()
        finally:
            _lent.clear()


@contextmanager
def tolerance(name: str) -> Iterator[None]:
    """Gives the float sums that this thread starts in the block the tolerance "ring" or "default"."""
    call_tolerance(name)
    before = current_tolerance.set(name)
    try:
        yield
    finally:
        current_tolerance.reset(before)


def reduce_scatter_with_allgather(
    output: Any,
    input: Any,
    gathered: Any,
    own: Any,
    op: Any = dist.ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    """`reduce_scatter_tensor(output, input, op)` and `all_gather_into_tensor(gathered, own)`, at once."""
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, ProcessGroupEpic):
        raise InputError("reduce_scatter_with_allgather needs a process group of the epic backend")
    work = group.reduce_scatter_with_allgather(output, input, gathered, own, op)
    if async_op:
        return work
    work.wait()
    return None


def _create(options: Any, own: Any) -> ProcessGroupEpic:
    # Before the store is touched: it counts arrivals, and would take the child for its parent.
    if any(isinstance(world, ProcessGroupEpic) or world is dist.group.WORLD for world in filter(None, _inherited)):
        raise InputError("the parent process has a process group, and a forked child cannot make one: use spawn")
    request, ranks, is_own = GroupRequest(), options.global_ranks_in_group, isinstance(own, Options)
    others = request.other_backends(None if is_own else own) if request.is_mixed else None
    named = own.tolerance if is_own else None
    for device_type in request.own_device_types:
        take_over_functional_collectives(device_type)
    if _lent and not dist.is_initialized():
        return ProcessGroupEpic(_lent[0], ranks, None, DEVICE_TYPES, is_lent=True)
    comm, store = (dist.group.WORLD.subgroup(ranks, named), None) if _lent else _join(options, named)
    if others:
        group: ProcessGroupEpic = MixedGroup(comm, ranks, store, request, others)
    else:
        group = ProcessGroupEpic(comm, ranks, store, request.own_device_types)
    if _lent and options.timeout != dist.constants.default_pg_timeout:  # Otherwise the communicator's holds.
        group.set_timeout(options.timeout)
    return group


def _join(options: Any, named: float | str | None) -> tuple[Communicator, Any]:
    """The group's communicator, and a part of the store that is this group's alone."""
    rank, size, ranks = options.group_rank, options.group_size, options.global_ranks_in_group
    # A new group takes the tolerance of the default one.
    world = dist.group.WORLD
    chosen = group_tolerance(named, world.tolerance) if isinstance(world, ProcessGroupEpic) else job_tolerance(named)
    # A restarted job finds its last group's name in the store, so each start counts its way to a new key.
    key = f"{NAME}/{(options.store.add(f'{NAME}/arrivals', 1) - 1) // size}"
    if rank == 0:
        options.store.set(key, uuid.uuid4().hex)
    name, timeout = options.store.get(key).decode(), checked_timeout(options.timeout.total_seconds())
    place = ranks[rank] if ranks else rank
    wishes: dict[str, Any] = {"tolerance": chosen, "reproducible": is_reproducible(), "nics": OwnNics()}
    comm = Communicator(Membership(name, rank, size, place=place, timeout=timeout, **wishes))
    return comm, dist.PrefixStore(key, options.store)


def _register() -> None:
    """The entry point that PyTorch calls when it meets the backend's name."""
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=list(DEVICE_TYPES))
    join_pytorchs_dumps()


_register()
