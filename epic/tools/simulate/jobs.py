"""Training jobs, the servers that they run on, and who talks to whom."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from epic.ir.servers import along_axis, nics_of
from epic.ir.types import Word


class Phase(Word):
    """After computing, an iteration goes through these in order."""

    TENSOR = "tensor"
    PIPELINE = "pipeline"
    DATA = "data"


class Server(NamedTuple):
    gpus: int = 8
    nics: int = 1
    stripes: bool = True
    """If not, a group takes a ring through all its GPUs, which leaves each host by one NIC."""


@dataclass(frozen=True)
class Model:
    """One iteration of a job. Bytes are those of each GPU."""

    gpus: int
    compute: float = 0.0
    dp_bytes: float = 0.0
    tp: int = 1
    tp_bytes: float = 0.0
    pp: int = 1
    pp_bytes: float = 0.0
    """Each way between neighbouring stages."""

    @property
    def dp(self) -> int:
        return self.gpus // (self.tp * self.pp)


@dataclass(frozen=True)
class Job:
    name: str
    arrival: float
    iterations: float
    model: Model


Endpoint = tuple[int, int]
"""One of a job's hosts, and one of that host's NICs."""


class Party(NamedTuple):
    """A stripe of an allreduce, or of two neighbours in a pipeline."""

    endpoints: tuple[Endpoint, ...]
    payload: float
    hop_bytes: float
    """What each endpoint sends to the next, round a ring."""


@cache
def parties(model: Model, server: Server) -> dict[Phase, list[Party]]:
    """Rank (stage · dp + replica) · tp + shard is on the job's GPU of that number. Links inside a host are free."""
    shape, per_stage = (model.pp, model.dp, model.tp), model.tp * model.dp
    neighbours = [range(rank, rank + per_stage + 1, per_stage) for rank in range(model.gpus - per_stage)]
    groups = {
        Phase.TENSOR: (model.tp_bytes, along_axis(shape, 2)),
        Phase.PIPELINE: (model.pp_bytes, neighbours),
        Phase.DATA: (model.dp_bytes, along_axis(shape, 1)),
    }
    found = {
        phase: [party for ranks in members for party in _stripes(ranks, payload, server)]
        for phase, (payload, members) in groups.items()
        if payload
    }
    return {phase: members for phase, members in found.items() if members}


def _stripes(ranks: range, payload: float, server: Server) -> list[Party]:
    """As the compiler does it: a host's ranks combine first, and each NIC that they have carries an equal share."""
    owned: dict[int, dict[Endpoint, None]] = {}
    for host, gpu in (divmod(rank, server.gpus) for rank in ranks):
        owned.setdefault(host, {}).update({(host, nic): None for nic in nics_of(gpu, server.gpus, server.nics)})
    if len(owned) == 1:
        return []
    rails, members = list(zip(*owned.values(), strict=False)), len(owned)
    if not server.stripes:
        rails, members = rails[:1], len(ranks)
    share = payload / len(rails)
    return [Party(rail, share, 2 * (members - 1) / members * share) for rail in rails]


@cache
def ideal_seconds(model: Model, server: Server, goodput: float) -> float:
    """Of an iteration with rings on the hosts, when only its own NICs hold it back. `goodput` is in bytes a second."""
    seconds = model.compute
    for members in parties(model, server).values():
        sent: Counter[Endpoint] = Counter()
        for party in members:
            sent.update(dict.fromkeys(party.endpoints, party.hop_bytes))
        seconds += max(sent.values()) / goodput
    return seconds
