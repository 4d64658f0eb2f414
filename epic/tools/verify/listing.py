"""A counterexample as text: who got what, and what they sent in turn."""

from __future__ import annotations

from collections.abc import Iterator

from epic.labs.sim.trace import Action
from epic.tools.verify.findings import Event, Finding, Flaw

_OPCODE, _PSN, _SYNDROME, _DATA_OVERHEAD = 42, slice(51, 54), 54, 62
_ACKNOWLEDGE = 0x11
_ARRIVALS = {
    Action.DELIVER: "{peer} -> {node}: {frame}",
    Action.LOSE: "{peer} -> {node}: {frame} is LOST",
    Action.DUPLICATE: "{peer} -> {node}: {frame}, and a DUPLICATE stays behind",
    Action.DELAY: "{peer} -> {node}: {frame} is DELAYED",
    Action.RELEASE: "{peer} -> {node}: {frame}, late",
    Action.TIMEOUT: "{node} times out on {peer}",
    Action.EARLY_TIMEOUT: "{node} times out EARLY on {peer}",
    Action.CALL: "{node} calls {called}",
}


def format_counterexample(finding: Finding) -> list[str]:
    causes = [_cause(event) for event in finding.events]
    width, lines = max(map(len, causes), default=0), []
    first = next((event for event in finding.events if event.flaw), None)
    for number, (cause, event) in enumerate(zip(causes, finding.events, strict=True), start=1):
        lines.append(f"{number:3}  {cause:{width}}  {'; '.join(_effects(event))}".rstrip())
        if event is first or (event.flaw and number == len(causes) and finding.harm is not Flaw.CANNOT_FINISH):
            lines.append(f"     ^ {event.flaw}")
    if finding.harm is Flaw.CANNOT_FINISH:
        lines.append("     ^ from here, no run ends with every call returned and every packet acknowledged")
    elif finding.harm is Flaw.NONE and finding.events:
        lines.append("       No wrong result or hang was found to follow within these calls, so a replay ends well.")
    return lines


def _cause(event: Event) -> str:
    if event.peer == event.node:
        return f"{event.node} gets a blank from its packet generator"
    frame = _describe(event.step.frame)
    return _ARRIVALS[event.step.action].format(node=event.node, peer=event.peer, frame=frame, called=event.called)


def _effects(event: Event) -> Iterator[str]:
    by_receiver: dict[str, list[str]] = {}
    for receiver, frame in event.sent:
        by_receiver.setdefault(receiver, []).append(_describe(frame))
    for receiver, frames in by_receiver.items():
        yield "asks for blanks" if receiver == event.node else f"sends {', '.join(frames)} to {receiver}"
    if event.returned:
        yield f"returns from {event.returned}"


def _describe(frame: bytes) -> str:
    if len(frame) < _DATA_OVERHEAD:
        return "a short frame"
    psn = frame[_PSN].hex()
    if frame[_OPCODE] != _ACKNOWLEDGE:
        return f"{'data' if len(frame) > _DATA_OVERHEAD else 'header'} {psn}"
    return f"{('ACK', 'RNR NAK', 'NAK', 'NAK')[min(frame[_SYNDROME] >> 5, 3)]} {psn}"
