"""The data of a run: from an .npz file or a seed, to what the run found, and back to a file."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tokenize import TokenError

import numpy as np

from epic.ir import wire
from epic.ir.host import Call
from epic.ir.plan import Choice, CollectivePlan, Plan
from epic.ir.program import Collective
from epic.ir.servers import Composite, Subgroup
from epic.ir.topology import Topology
from epic.ir.types import DType, Operator
from epic.ir.units import format_size
from epic.labs.workload.floats import from_real
from epic.lower.composites import Composition, composite_call
from epic.lower.configs import call_for, exchange_call
from epic.runtime.arrays import Array, address_of, is_in_numpy, numpy_type
from epic.support.errors import InputError, suggest


@dataclass(frozen=True)
class Job:
    """One collective with every rank's input, a row each."""

    collective: CollectivePlan
    inputs: Array
    stands_for_long: bool = False
    """The model checker's calls are all short. This has one scaled by blocks all the same."""
    gather: Job | None = None
    """The allgather that shares its steps, and so makes no call of its own."""
    composite: Composite | None = None
    subgroups: tuple[Subgroup, ...] = ()
    """Those of a composite."""

    @property
    def spec(self) -> Collective:
        return self.collective.spec

    @property
    def choice(self) -> Choice:
        if self.gather and self.collective.exchange:
            return self.collective.exchange.choice
        return self.collective.choice(self.inputs.shape[1])

    @property
    def call(self) -> Call:
        length = self.inputs.shape[1]
        if self.composite:
            call = composite_call(self.composite, length)
            if self.gather:
                call = replace(call, gather_type=self.gather.spec.dtype, gather_count=self.gather.inputs.shape[1])
        elif self.gather:
            call = exchange_call(self.collective, length, self.gather.spec, self.gather.inputs.shape[1])
        else:
            call = call_for(self.collective, length)
        return replace(call, lane_bits=call.lane_bits | wire.SCALE_AS_LONG) if self.stands_for_long else call

    def call_of(self, rank: int, outputs: Mapping[str, Array]) -> Call:
        """With the buffers of any allgather. `outputs` are the rank's, by the collective's name."""
        if not self.gather:
            return self.call
        buffers = address_of(self.gather.inputs[rank]), address_of(outputs[self.gather.spec.name])
        return replace(self.call, gather_input=buffers[0], gather_output=buffers[1])

    @property
    def scales_each_element(self) -> bool:
        return self.choice.scales_each_element(self.spec, self.inputs.shape[1]) and not self.stands_for_long

    @property
    def output_shape(self) -> tuple[int, int]:
        ranks, length = self.inputs.shape
        return ranks, self.spec.kind.output_length(length, len(self.subgroups[0].rows) if self.subgroups else ranks)


def make_jobs(plan: Plan, given: Mapping[str, Array], seed: int) -> list[Job]:
    composition = Composition(plan, Topology(plan.fabric))
    collectives = composition.collectives()
    names = [each.spec.name for each in collectives]
    if name := min(given.keys() - set(names), default=None):
        raise InputError(f"the input has an array '{name}', but there is no such collective: {suggest(name, names)}")
    shapes, data_bytes = {}, 0
    for spec in (each.spec for each in collectives):
        subgroups = composition.subgroups(spec.group)
        ranks = len(subgroups[0].rows)
        rows, length = len(subgroups) * ranks, spec.nominal_length(ranks)
        if spec.name in given:
            length = _checked(spec, rows, ranks, given[spec.name]).shape[1]
        shapes[spec] = rows, length
        data_bytes += rows * (length + spec.kind.output_length(length, ranks)) * spec.dtype.size
    require_memory(data_bytes)
    jobs = {}
    for collective in collectives:
        spec = collective.spec
        if spec.name in given:
            inputs = np.ascontiguousarray(given[spec.name], numpy_type(spec.dtype))
        else:
            inputs = random_inputs(spec, shapes[spec], seed)
        composite, subgroups = composition.composites.get(spec.name), plan.subgroups.get(spec.group, ())
        jobs[spec.name] = Job(collective, inputs, composite=composite, subgroups=subgroups)
    for name, job in jobs.items():
        if job.collective.exchange and job.spec.kind.scatters:
            jobs[name] = replace(job, gather=jobs[job.spec.overlaps])
    # Collectives that overlap are listed together, at the place of the first.
    order = dict.fromkeys(name for job in jobs.values() for name in (job.spec.name, job.spec.overlaps) if name)
    return [jobs[name] for name in order]


def batches(jobs: Sequence[Job]) -> list[list[Job]]:
    """Those that start together."""
    found: list[list[Job]] = []
    for job in jobs:
        if found and found[-1][0].spec.overlaps == job.spec.name:
            found[-1].append(job)
        else:
            found.append([job])
    return found


def callers(batch: Sequence[Job]) -> dict[str, Job]:
    """For each job's name, the job whose call carries it out."""
    return {job.spec.name: job for job in batch} | {job.gather.spec.name: job for job in batch if job.gather}


def require_memory(data_bytes: int) -> None:
    """Checking results and passing them between processes takes a few copies."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if 3 * data_bytes > installed:
        sizes = f"{format_size(data_bytes)}, too much for the {format_size(installed)} of this machine"
        raise InputError(f"the ranks' inputs and outputs take {sizes}: use shorter arrays or fewer ranks")


def _checked(spec: Collective, rows: int, ranks: int, array: Array) -> Array:
    wanted = numpy_type(spec.dtype)
    if array.dtype.newbyteorder("=") != wanted:
        note = "" if is_in_numpy(spec.dtype) else f" ({spec.dtype} is stored as its bit patterns)"
        raise InputError(f"the input '{spec.name}' holds {array.dtype}, but the collective needs {wanted}{note}")
    if array.ndim != 2 or array.shape[0] != rows or spec.length not in (None, array.shape[1]):
        shape = f"({rows}, {'any' if spec.length is None else spec.length})"
        raise InputError(f"the input '{spec.name}' has shape {array.shape}, but needs {shape}: one row for each rank")
    if spec.kind.splits_input and array.shape[1] % ranks:
        raise InputError(f"the rows of '{spec.name}' have {array.shape[1]} elements, not a multiple of {ranks} ranks")
    return array


def random_inputs(spec: Collective, shape: tuple[int, ...], seed: int) -> Array:
    generator = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])
    if spec.dtype.is_float:
        values = generator.standard_normal(shape, np.float64 if spec.dtype is DType.FLOAT64 else np.float32)
        # Near 1, so that a product over many ranks neither overflows nor vanishes.
        return from_real(1 + values / 16 if spec.operator is Operator.PROD else values, spec.dtype)
    limits = np.iinfo(numpy_type(spec.dtype))
    integers: Array = generator.integers(limits.min, limits.max, shape, numpy_type(spec.dtype), endpoint=True)
    return integers


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise InputError(f"{path} is not an .npz file: write it with numpy.savez(path, NAME=array)")
            with zipfile.ZipFile(file) as archive:
                require_memory(sum(member.file_size for member in archive.infolist()))
                return _read_members(archive, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _read_members(archive: zipfile.ZipFile, path: Path) -> dict[str, Array]:
    arrays = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        if name in arrays:
            raise InputError(f"{path} has two arrays named {name!a}")
        try:
            with archive.open(member) as file:
                arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, TokenError) as error:  # NumPy tokenizes a header that it cannot parse.
            raise InputError(f"{member.filename!a} in {path} is not an array of numbers: {error}") from None
    return arrays


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Not numpy.savez, which takes the names 'file' and 'allow_pickle' for its own and stamps the time."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@dataclass
class Outcome:
    """Of one collective."""

    name: str
    outputs: Array
    seconds: float = 0.0
    """From the first rank's call to the last rank's return. Collectives that overlap start at the same time."""
    retransmissions: int = 0
    errors: dict[int, str] = field(default_factory=dict)
    """By rank."""
    wrong: int = 0
    """Elements."""

    @property
    def ok(self) -> bool:
        return not self.errors and not self.wrong
