"""Gives a group the layout, and each of its collectives the algorithm, that is predicted to be fastest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from epic.ir.capabilities import native_lane_bits
from epic.ir.cpu import IDEAL
from epic.ir.memory import Footprint
from epic.ir.plan import Alternative, Choice, CollectivePlan, Exchange, GroupPlan, Plan
from epic.ir.program import MAX_LENGTH, RING, Collective, Group
from epic.ir.reasons import BY_DEFAULT_CPU, SLOWER
from epic.ir.types import Algorithm, Kind, Mode
from epic.ir.wire import SHORT_CALL_BYTES
from epic.lower.context import Context
from epic.lower.cost import CostModel
from epic.lower.lanes import choose_lanes
from epic.lower.layouts import Layout, candidate_layouts
from epic.lower.sizing import Infeasible, ideal_window
from epic.support.errors import SourceError
from epic.support.phrases import some

_ON_HOSTS = Layout()
_LONGEST_TRIED_BITS = 30
_LABELS = {
    Algorithm.RING: "ring on the hosts",
    Algorithm.DOUBLING: "recursive doubling on the hosts",
    Algorithm.HYBRID_RING: ", then a ring of leaders",
    Algorithm.HYBRID_DOUBLING: ", then recursive doubling among leaders",
}


@dataclass(frozen=True)
class _Option:
    layout: Layout
    choice: Choice

    @property
    def name(self) -> str:
        return (self.layout.name if self.layout.trees else "") + _LABELS.get(self.choice.algorithm, "")


class GroupChooser:
    def __init__(
        self,
        plan: Plan,
        group: GroupPlan,
        specs: Sequence[Collective],
        wishes: Group,
        context: Context,
        used: dict[str, Footprint],
    ) -> None:
        self.specs = list(specs)
        scatters = {spec.name: spec for spec in self.specs if spec.kind.scatters}
        self._pairs = [
            (scatters[each.overlaps], each) for each in self.specs if each.kind.gathers and each.overlaps in scatters
        ]
        topology = context.topology.with_share(group.hosts, group.link_share)
        context = replace(context, topology=topology, offers_exchanges=context.offers_exchanges or bool(self._pairs))
        self._context, self._ranks = context, len(group.hosts)
        # Default costs are one machine's, so they only enter the times that are shown.
        self._cost = self._forecast = CostModel(plan, group, topology, topology.stated_cpu)
        if topology.fabric.default_cpu != IDEAL:
            self._forecast = CostModel(plan, group, topology, topology.cpu)
        self._used, self._wishes = dict(used), wishes
        self._known: dict[object, tuple[Choice, ...]] = {}
        self._is_forced = context.mode not in (Mode.AUTO, Mode.HOST)
        wanted = any(not spec.kind.transposes for spec in self.specs) and context.mode is not Mode.HOST
        layouts, self._refusals = candidate_layouts(plan, wishes, context, used) if wanted else ([], {})
        self._layouts = layouts if self._is_forced and wanted else [_ON_HOSTS, *layouts]
        if not self._layouts:
            raise self._unmet(self.specs[0], next(iter(self._refusals.values())))
        self.layout = min(self._layouts, key=self._total_seconds)

    def plan(self, spec: Collective) -> CollectivePlan:
        try:
            options = self._options(spec, self.layout)
        except Infeasible as refusal:
            raise self._unmet(spec, refusal) from None
        length = spec.nominal_length(self._ranks)
        choices = (
            tuple(self._by_length(spec, options))
            if spec.length is None
            else (self._best(spec, options, length).choice,)
        )
        chosen = next(
            option
            for option in options
            if option.choice.algorithm is CollectivePlan(spec, choices).choice(length).algorithm
        )
        seconds, alternatives = self._predicted(spec, chosen), tuple(self._alternatives(spec, chosen))
        exchange = next((self._predicted_exchange(*pair) for pair in self._pairs if spec in pair), None)
        if exchange and spec.kind.gathers:
            exchange = replace(exchange, choice=Choice(Algorithm.TREE))
        return CollectivePlan(spec, choices, seconds, alternatives, exchange, self._seconds_as_ring(spec))

    def _seconds_as_ring(self, spec: Collective) -> float | None:
        if spec.tolerance is not None or not spec.can_gain_from_ring:
            return None
        loose, options = replace(spec, tolerance=RING), []
        for layout in self._layouts:
            with suppress(Infeasible):  # Then it would take another.
                options += self._options(loose, layout)
        return self._predicted(loose, self._best(loose, options, loose.nominal_length(self._ranks)))

    def _predicted_exchange(self, scatter: Collective, gather: Collective) -> Exchange | None:
        if not (exchange := self._exchange(scatter, gather, self.layout)):
            return None
        length, gathered = scatter.nominal_length(self._ranks), gather.nominal_length(self._ranks) * gather.dtype.size
        seconds = self._forecast.exchange_seconds(scatter, length, exchange.choice, self.layout, gathered)
        return replace(exchange, predicted_seconds=seconds)

    def _exchange(self, scatter: Collective, gather: Collective, layout: Layout) -> Exchange | None:
        """None unless it is faster than one after the other."""
        length, gathered = scatter.nominal_length(self._ranks), gather.nominal_length(self._ranks) * gather.dtype.size
        choice = self._exchange_choice(scatter, layout)
        if not choice or not length or not gathered or choice.scales_each_element(scatter, length):
            return None
        seconds = self._cost.exchange_seconds(scatter, length, choice, layout, gathered)
        apart = self._least_seconds(scatter, layout) + self._least_seconds(gather, layout)
        return Exchange(choice, seconds) if seconds < apart else None

    def _exchange_choice(self, scatter: Collective, layout: Layout) -> Choice | None:
        if layout.trees and layout.trees[0].exchanges:
            with suppress(Infeasible):  # The two then run one after the other.
                return choose_lanes(scatter, layout.trees, self._context.topology, as_integers=True)
        return None

    def exchange_choices(self, scatter: Collective) -> tuple[Choice, ...]:
        """For a reduce-scatter of any length beside an allgather of as many bytes: up to where it stays apart."""
        for bits in range(SHORT_CALL_BYTES.bit_length(), _LONGEST_TRIED_BITS, 2):
            part = -(-(1 << bits) // self._ranks // scatter.dtype.size)
            gather = Collective("", Kind.ALLGATHER, "", scatter.dtype, length=part)
            if exchange := self._exchange(replace(scatter, length=part * self._ranks), gather, self.layout):
                limit = part * self._ranks - 1
                apart = [each for each in self.choices(scatter, on_hosts=False) if each.up_to and each.up_to < limit]
                last = CollectivePlan(scatter, self.choices(scatter, on_hosts=False)).choice(limit)
                return *apart, replace(last, up_to=limit), exchange.choice
        return ()

    def is_in_switches(self, collective: CollectivePlan) -> bool:
        choice = collective.choice(collective.spec.nominal_length(self._ranks))
        return choice.algorithm.uses_switches or collective.exchange is not None

    def with_lost_chance(self, collective: CollectivePlan, alone: GroupChooser) -> CollectivePlan:
        """Adds what the group would have chosen with all the switches' memory, if that uses them and this does not."""
        spec = collective.spec
        length = spec.nominal_length(self._ranks)
        best = alone._best(spec, alone._options(spec, alone.layout), length)
        if self.is_in_switches(collective) or not best.choice.algorithm.uses_switches:
            return collective
        taken = [switch for tree in best.layout.trees for switch in tree.modes if self._used[switch].trees]
        if not taken:
            return collective
        reason = f"earlier groups took the memory of {some(taken)}"
        lost = Alternative(f"{best.name}, with all its memory", alone._predicted(spec, best), reason)
        return replace(collective, alternatives=(lost, *collective.alternatives))

    def choices(self, spec: Collective, *, on_hosts: bool) -> tuple[Choice, ...]:
        """For every length, of a collective that the layout was not chosen for. None if the switches cannot do it."""
        try:
            options = self._own_options(spec, _ON_HOSTS) if on_hosts else self._options(spec, self.layout)
        except Infeasible:  # Only in a forced mode, where a manager's group makes such calls on its hosts.
            return ()
        # The cost model sees no more of a collective than this.
        shape = spec.kind, spec.dtype.bits, native_lane_bits(spec), tuple(option.choice for option in options)
        if shape not in self._known:
            self._known[shape] = tuple(self._by_length(spec, options))
        return self._known[shape]

    def _unmet(self, spec: Collective, refusal: Infeasible) -> SourceError:
        message = f"'{spec.name.partition('.')[0]}' cannot run in {self._context.mode} mode: {refusal.reason}"
        return SourceError(self._context.program.collective_spans[spec.name], message, refusal.hint)

    def _own_options(self, spec: Collective, layout: Layout) -> list[_Option]:
        if not layout.trees:
            as_ring = spec.tolerance == RING and spec.can_gain_from_ring
            on_hosts = [Algorithm.RING] if spec.kind.transposes else [Algorithm.DOUBLING, Algorithm.RING]
            return [_Option(layout, Choice(algorithm, as_ring=as_ring)) for algorithm in on_hosts]
        if spec.kind.transposes:
            raise Infeasible("alltoall has nothing that a switch could combine or copy", "")
        algorithms = [Algorithm.HYBRID_DOUBLING, Algorithm.HYBRID_RING] if layout.leaders.paths else [Algorithm.TREE]
        if layout.leaders.paths and not spec.kind.can_be_hybrid:
            raise Infeasible("a hybrid does only allreduce and barrier", "")
        if layout.leaders.paths and spec.rounds_floats and spec.dtype.is_narrow_float:
            raise Infeasible("each rack's result would be rounded to its narrow type", "")
        lanes = choose_lanes(spec, layout.trees, self._context.topology)
        return [_Option(layout, replace(lanes, algorithm=each)) for each in algorithms]

    def _options(self, spec: Collective, layout: Layout) -> list[_Option]:
        """Those on the hosts come first, so that a switch is used only where it is faster."""
        if spec.kind.transposes:
            return self._own_options(spec, _ON_HOSTS)
        on_hosts = [] if self._is_forced else self._own_options(spec, _ON_HOSTS)
        try:
            return on_hosts + (self._own_options(spec, layout) if layout.trees else [])
        except Infeasible:  # `_alternatives` records why.
            if self._is_forced:
                raise
            return on_hosts

    def _seconds(self, spec: Collective, option: _Option, length: int) -> float:
        return self._cost.seconds(spec, length, option.choice, option.layout)

    def _predicted(self, spec: Collective, option: _Option) -> float:
        return self._forecast.seconds(spec, spec.nominal_length(self._ranks), option.choice, option.layout)

    def _best(self, spec: Collective, options: list[_Option], length: int) -> _Option:
        return min(options, key=lambda option: self._seconds(spec, option, length))

    def _least_seconds(self, spec: Collective, layout: Layout) -> float:
        length = spec.nominal_length(self._ranks)
        return min(self._seconds(spec, option, length) for option in self._options(spec, layout))

    def _total_seconds(self, layout: Layout) -> float:
        try:
            seconds = {spec: self._least_seconds(spec, layout) for spec in self.specs}
        except Infeasible:  # `plan` reports it, if no other layout will do.
            return float("inf")
        for scatter, gather in self._pairs:
            if exchange := self._exchange(scatter, gather, layout):
                seconds[scatter], seconds[gather] = exchange.predicted_seconds, 0.0
        return sum(seconds.values())

    def _by_length(self, spec: Collective, options: list[_Option]) -> Iterator[Choice]:
        """Compares at each power of two, and finds by bisection where the winner changes."""
        low, winner = 0, self._best(spec, options, 0)
        lengths = {1 << bits for bits in range(MAX_LENGTH.bit_length())}
        if any(option.choice.lane_bits for option in options):
            lengths.add(SHORT_CALL_BYTES // spec.dtype.size + 1)  # Fixed point gets cheaper here.
        for length in sorted(lengths):
            best, high = self._best(spec, options, length), length
            if best is not winner:
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (middle, high) if self._best(spec, [winner, best], middle) is winner else (low, middle)
                yield replace(winner.choice, up_to=low)
            low, winner = length, best
        yield winner.choice

    def _handicap(self, layout: Layout) -> str:
        for tree in layout.trees:
            if tree.window < (ideal := ideal_window(tree, self._context.topology)):
                cause = "the group asks for" if self._wishes.window else "the memory allows only"
                return f", since {cause} a window of {tree.window} where it needs {ideal}"
        return ""

    def _alternatives(self, spec: Collective, chosen: _Option) -> Iterator[Alternative]:
        best, shown = self._seconds(spec, chosen, spec.nominal_length(self._ranks)), self._predicted(spec, chosen)
        timed: list[tuple[float, _Option]] = []
        refused: dict[str, str] = {}
        for layout in dict.fromkeys([_ON_HOSTS, *self._layouts]):
            try:
                options = [option for option in self._own_options(spec, layout) if option != chosen]
                timed += ((self._seconds(spec, option, spec.nominal_length(self._ranks)), option) for option in options)
            except Infeasible as refusal:
                refused[layout.name] = refusal.reason
        refused |= {name: refusal.reason for name, refusal in self._refusals.items() if name not in refused}
        listed = set()
        for seconds, option in sorted(timed, key=lambda each: each[0]):
            if option.name in listed:
                continue  # A slower shape on the same switches.
            listed.add(option.name)
            predicted = self._predicted(spec, option)
            if seconds >= best and predicted < shown:
                reason = BY_DEFAULT_CPU
            elif seconds >= best:
                is_slower = seconds > best and predicted > shown
                reason = SLOWER + self._handicap(option.layout) if is_slower else "no faster"
            elif option.layout.trees:
                reason = "the group's collectives together are faster with another layout"
            else:
                reason = f"{self._context.mode} mode was asked for" if self._is_forced else "about as fast"
            yield Alternative(option.name, predicted, reason, option.choice.algorithm.uses_switches)
        yield from (Alternative(name, None, reason) for name, reason in refused.items())
