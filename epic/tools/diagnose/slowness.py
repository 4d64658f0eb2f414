"""Slow links. Each call's time is held to the same call's in the past, and to what the compiler predicts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from epic.control.telemetry.samples import Hop
from epic.tools.diagnose.acknowledgements import slow_sender
from epic.tools.diagnose.bursts import ordinary_ranks
from epic.tools.diagnose.findings import Finding, Verdict
from epic.tools.diagnose.job import Communicator
from epic.tools.diagnose.lateness import find_late_ranks
from epic.tools.diagnose.links import Links
from epic.tools.diagnose.rounds import FEWEST_SLOW_CALLS, Floats, Rounds, gaps_between_calls, slow_stretch
from epic.tools.diagnose.suspects import find_suspects

_SLOW_TRANSFER = 4
"""Times its baseline, as in CCL-D."""
_SLOW_WITH_COUNTERS = 2
_MOST_OFTEN, _MORE_OFTEN = 7 / 8, 0.7
"""Shares of equal calls that stray losses may slow."""


class _Regression(NamedTuple):
    """Calls that took longer than the same calls had before."""

    rounds: Rounds
    stretch: slice
    shared: slice | None
    """Where even the rank that came last lost time, which must have been in the network."""
    is_severe: bool
    links: Links
    line: str


def find_slowness(
    communicators: Sequence[Communicator], links: Links, slowdown: float, is_hung: bool
) -> tuple[list[Finding], list[str]]:
    """The findings, and any note. `slowdown` is the factor by which a fault must stretch the job's steps to count."""
    gaps = gaps_between_calls(communicators)
    every = [rounds for each in communicators if len(each.logs) > 1 and (rounds := Rounds(each, gaps)).count]
    resent = max((rounds.resent_share for rounds in every), default=0.0)
    # In a hang, packets to a rank that has stopped would count as lost.
    lossy = [] if is_hung else _blame(links, links.lossy(resent))
    regressions = {rounds: _regression(rounds, links, slowdown) for rounds in every}
    alike = set[int]()
    for rounds in every if any(regressions.values()) else ():
        alike |= ordinary_ranks(rounds, slice(rounds.count // 2, rounds.count), "receive", must_be_quick=False)
    found, notes = list[Finding](), list[str]()
    for rounds, regression in regressions.items():
        own = _after(regression.line, _strong_signs(regression, lossy, alike)) if regression else []
        if not own:
            own, note = _behind_prediction(rounds, links, slowdown, lossy)
            notes += filter(None, [note])
        found += own
    slower = list(filter(None, regressions.values()))
    # The victims of a slow link show the weak signs too, so those count only if nothing else does.
    found = found or lossy or [finding for each in slower for finding in _after(each.line, _weak_signs(each))]
    severe = [each for each in slower if each.is_severe]
    findings = _each_once(found) or [_unlocated(each) for each in severe if not _is_sporadic_loss(each)][:1]
    notes[:0] = (f"{each.line}, but only at times, when packets were resent, and no link stands out" for each in severe)
    return [*find_late_ranks(every, slowdown), *findings], [] if findings else notes[:1]


def _each_once(findings: Iterable[Finding]) -> list[Finding]:
    first: dict[object, Finding] = {}
    for each in findings:
        first.setdefault(each.ranks or frozenset(map(frozenset, each.links)), each)
    return list(first.values())


def _after(line: str, found: list[Finding]) -> list[Finding]:
    return [replace(each, evidence=(line, *each.evidence)) for each in found[:1]] + found[1:]


def _stretch(rounds: Rounds, lost: Floats, expected: Floats, factor: float, slowdown: float) -> slice | None:
    return slow_stretch(np.where(lost > (factor - 1) * expected, lost, 0), rounds.usual_gaps + expected, slowdown)


def _behind_prediction(
    rounds: Rounds, links: Links, slowdown: float, lossy: list[Finding]
) -> tuple[list[Finding], str]:
    """The links that make calls take longer than predicted. If they do that for no such reason, a note."""
    prediction = links.predictions.get(rounds.communicator.key)
    if not prediction:
        return [], ""
    longest, shortest = rounds.durations.max(0), rounds.durations.min(0)
    predicted = np.array([prediction.seconds.get(it, own) for it, own in zip(rounds.signatures, longest, strict=True)])
    # The rank that came last waited for nobody. But a slow link to a rank may hold up that rank alone.
    for took in (shortest, longest):
        if stretch := _stretch(rounds, took - predicted, predicted, _SLOW_WITH_COUNTERS, slowdown):
            ratio = took[stretch].sum() / predicted[stretch].sum()
            line = f"{rounds.name(stretch)} took {ratio:.1f} times as long as the compiler predicts"
            note = f"{line}, but no link stands out: the hosts or the switches may be the limit"
            found = _slow_links(rounds, stretch, predicted, links, lossy)
            return _after(line, found), note if took is shortest else ""
    return [], ""


def _during(links: Links, rounds: Rounds, stretch: slice) -> Links:
    return links.during(rounds.communicator.key, *rounds.numbers(stretch))


def _regression(rounds: Rounds, links: Links, slowdown: float) -> _Regression | None:
    baseline, excess = rounds.baselines.max(0), rounds.durations - rounds.baselines
    stretch = _stretch(rounds, excess.max(0), baseline, _SLOW_WITH_COUNTERS, slowdown)
    if not stretch:
        return None
    ratio = rounds.durations.max(0)[stretch].sum() / baseline[stretch].sum()
    line = f"{rounds.name(stretch)} took {ratio:.1f} times as long as before"
    shared = _stretch(rounds, excess.min(0), baseline, _SLOW_WITH_COUNTERS, slowdown)
    is_severe = _stretch(rounds, excess.min(0), baseline, _SLOW_TRANSFER, slowdown) is not None
    return _Regression(rounds, stretch, shared, is_severe, links, line)


def _strong_signs(regression: _Regression, lossy: list[Finding], alike: set[int]) -> list[Finding]:
    """`alike` are the ranks that receive no slower than the others.

    Packets also queue for a rank if all hosts are slow, or if it is on a busy CPU. In the second case it has bursts.
    """
    rounds, stretch, shared, _, links, _ = regression
    seen, quick = _during(links, rounds, stretch), ordinary_ranks(rounds, stretch, "receive", must_be_quick=True)
    congested = [(hop, line) for hop, line in seen.congested() if seen.ranks.get(hop.target) not in quick]
    sure = [(hop, line) for hop, line in congested if seen.ranks.get(hop.target) not in alike]
    lossy = lossy or _blame(seen, seen.lossy(rounds.resent_share))
    found = _slow_links(rounds, shared or stretch, rounds.baselines.max(0), links, lossy or _blame(seen, sure))
    return found + _blame(seen, congested) if found and not lossy else found


def _weak_signs(regression: _Regression) -> list[Finding]:
    rounds, stretch, shared, _, links, _ = regression
    if not shared:
        return []
    seen, quick = _during(links, rounds, stretch), ordinary_ranks(rounds, stretch, "send", must_be_quick=True)
    laggards = [(hop, line) for hop, line in seen.laggards() if seen.ranks[hop.source] not in quick]
    return _blame(seen, seen.lossy(1.0)) or _blame(seen, laggards) or slow_sender(rounds, shared, seen, quick)


def _is_sporadic_loss(regression: _Regression) -> bool:
    """Where a call is short beside a timeout, one lost packet makes it several times slower, and that is no fault."""
    rounds, kinds = regression.rounds, np.array(regression.rounds.signatures)
    took, has_resent = rounds.durations.min(0), rounds.records["retransmissions"].sum(0) > 0
    worst = kinds[np.argmax(took - rounds.baselines.min(0))]
    for kind in np.unique(kinds):
        is_equal = kinds == kind
        is_slow = took[is_equal] > _SLOW_WITH_COUNTERS * rounds.baselines[:, is_equal].max(0).min()
        if kind != worst and is_slow.sum() < FEWEST_SLOW_CALLS:
            continue
        if not has_resent[is_equal][is_slow].all() or not _comes_and_goes(is_slow):
            return False
    return True


def _comes_and_goes(is_slow: Any) -> bool:
    """Whether a fair share of the calls are quick, and there is no moment from which far fewer are."""
    early, late = np.split(is_slow, [len(is_slow) // 3])
    if not len(early) or not 0 < is_slow.mean() <= _MOST_OFTEN or late.mean() - early.mean() > _MORE_OFTEN:
        return False
    # The lengths of the runs of slow calls.
    *ended, last = np.diff(np.flatnonzero(~is_slow), prepend=-1, append=len(is_slow)) - 1
    return bool(last < max(FEWEST_SLOW_CALLS, 3 * max(ended)))


def _unlocated(regression: _Regression) -> Finding:
    return Finding(Verdict.UNDECIDED, (), (regression.line, "the time went in the network, but no link stands out"))


def _slow_links(rounds: Rounds, stretch: slice, expected: Floats, links: Links, known: list[Finding]) -> list[Finding]:
    """Those that are slow beside the others, which shows that the hosts could go faster.

    Until one link accounts for the time, a sign counts only if it does that.
    """
    seen = _during(links, rounds, stretch)
    backlogged = _blame(seen, seen.backlogged(sets_pace=False))
    has_slow_trunk = any(not each.ranks for each in (*known, *backlogged))
    suspects = list(find_suspects(rounds, stretch, expected, seen, has_slow_trunk))
    if known or any(seen.backlogged(sets_pace=True)) or any(each.is_proven for each in suspects):
        return _each_once([*known, *backlogged, *(each.finding for each in suspects)])
    return []


def _blame(links: Links, hops: Iterable[tuple[Hop, str]]) -> list[Finding]:
    return [links.blame(Verdict.COMMUNICATION, *each) for each in hops]
