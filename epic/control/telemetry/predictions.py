"""How long the compiler expects the calls in a communicator's records to take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from epic.control.telemetry import records
from epic.control.telemetry.samples import Prediction
from epic.ir import wire
from epic.ir.plan import Choice, GroupPlan, Plan
from epic.ir.program import Collective
from epic.ir.topology import Topology
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.lower.cost import CostModel
from epic.lower.layouts import Layout
from epic.support.errors import InputError

_CALLS_PREDICTED = 32
Groups = Callable[[], Iterable[GroupPlan]]
"""Gives those that exist now."""


class _Communicator:
    def __init__(self, plan: Plan, topology: Topology, group: GroupPlan, path: Path | str) -> None:
        self._group, self._path, self._calls = group, Path(path), 0
        self._model = CostModel(plan, group, topology.with_share(group.hosts, group.link_share), topology.cpu)
        self.prediction = Prediction(group.everyone.payload, {})

    def refresh(self) -> None:
        with suppress(InputError):  # Its rank may have removed the file, and then the last prediction stands.
            header = records.read_header(self._path)
            if header.calls_started == self._calls:
                return
            held, self._calls = records.read_records(self._path, header), header.calls_started
            signatures, known = records.signatures(held), self.prediction.seconds
            seconds = {
                each: known.get(each) or self._seconds(held[signatures.index(each)])
                for each, _ in Counter(signatures).most_common(_CALLS_PREDICTED)
            }
            if seconds := {key: each for key, each in seconds.items() if each}:
                is_tree = (
                    held["algorithm"][signatures.index(max(seconds, key=seconds.__getitem__))] == Algorithm.TREE.code
                )
                self.prediction = Prediction(
                    (self._group.trees[0] if is_tree else self._group.everyone).payload, seconds
                )

    def _seconds(self, record: np.void) -> float:
        """0 if it cannot be predicted."""
        try:
            kind, algorithm = list(Kind)[record["kind"]], list(Algorithm)[record["algorithm"]]
            dtype, operator = list(DType)[record["type"]], list(Operator)[record["op"]]
        except IndexError:
            return 0.0
        group, lanes, root = self._group, int(record["lane_bits"]), int(record["root"])
        needs_tree = algorithm is Algorithm.TREE or algorithm.is_hybrid
        lacks_layout = needs_tree and (not group.trees or algorithm.is_hybrid != bool(group.leaders.paths))
        bits = lanes & ~(wire.AS_RING | wire.NARROW_SCALES)
        # The record of an uneven alltoall does not give its sizes.
        if lacks_layout or kind.transposes or root >= len(group.hosts) or bits not in (0, 8, 16, 32):
            return 0.0
        choice = Choice(algorithm, None, bits, 0.0, bool(lanes & wire.AS_RING), bool(lanes & wire.NARROW_SCALES))
        spec = Collective("", kind, group.name, dtype, operator, int(record["count"]), root)
        return self._model.seconds(spec, int(record["count"]), choice, Layout(group.trees, group.leaders))


class Predictor:
    def __init__(self, plan: Plan, groups: Groups) -> None:
        self._plan, self._topology, self._groups = plan, Topology(plan.fabric), groups
        self._communicators: dict[str, _Communicator | None] = {}

    def notice(self, path: Path | str, header: records.Header) -> None:
        """While the communicator is open, since its group may be gone by the time that a prediction is wanted."""
        if header.communicator not in self._communicators:
            group = next((each for each in self._groups() if self._is_of(each, header)), None)
            found = _Communicator(self._plan, self._topology, group, path) if group else None
            self._communicators[header.communicator] = found

    def forget(self, communicator: str) -> None:
        self._communicators.pop(communicator, None)

    def predictions(self, communicators: Iterable[str]) -> dict[str, Prediction]:
        found = {key: each for key in communicators if (each := self._communicators.get(key))}
        for each in found.values():
            each.refresh()
        return {key: each.prediction for key, each in found.items()}

    def _is_of(self, group: GroupPlan, header: records.Header) -> bool:
        is_alike = (group.side_qpn, len(group.hosts)) == (header.side_qpn, header.ranks)
        return is_alike and self._plan.address(group.hosts[header.rank]) == header.address
