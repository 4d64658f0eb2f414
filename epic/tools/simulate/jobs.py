"""Training jobs, the servers that they run on, and who talks to whom."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

from epic.ir.types import Word


class Phase(Word):
    """After computing, an iteration goes through these in order."""

    TENSOR = "tensor"
    PIPELINE = "pipeline"
    DATA = "data"


class Server(NamedTuple):
    gpus: int = 8
    nics: int = 1
    """Each has the rate of the host's link, and an equal share of the GPUs."""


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
    """The ranks of an allreduce, or two neighbours in a pipeline, as the network sees them."""

    endpoints: tuple[Endpoint, ...]
    payload: float
    hop_bytes: float
    """What each endpoint sends to the next, round a ring."""


@cache
def parties(model: Model, server: Server) -> dict[Phase, list[Party]]:
    """Rank (stage · dp + replica) · tp + shard is on the job's GPU of that number. Links inside a host are free."""
    tp, per_stage = model.tp, model.tp * model.dp
    groups = {
        Phase.TENSOR: (model.tp_bytes, [range(first, first + tp) for first in range(0, model.gpus, tp)]),
        Phase.PIPELINE: (
            model.pp_bytes,
            [range(rank, rank + per_stage + 1, per_stage) for rank in range(model.gpus - per_stage)],
        ),
        Phase.DATA: (
            model.dp_bytes,
            [range(s * per_stage + shard, (s + 1) * per_stage, tp) for s, shard in product(range(model.pp), range(tp))],
        ),
    }
    found: dict[Phase, list[Party]] = {}
    for phase, (payload, members) in groups.items():
        if not payload:
            continue
        for ranks in members:
            nics: dict[int, int] = {}
            for host, gpu in (divmod(rank, server.gpus) for rank in ranks):
                nics.setdefault(host, gpu * server.nics // server.gpus)
            if len(nics) > 1:
                hop_bytes = 2 * (len(ranks) - 1) / len(ranks) * payload
                found.setdefault(phase, []).append(Party(tuple(nics.items()), payload, hop_bytes))
    return found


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
