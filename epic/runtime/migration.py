"""Handing a rank and its state to a process on another host. The state goes over a group of just those two."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from epic.control.client.participant import Participant
from epic.control.client.session import Membership, Site
from epic.control.messages import Part, Stage, Verdict
from epic.control.telemetry.records import TRANSFER
from epic.runtime.arguments import whole_number
from epic.runtime.collectives import Collectives
from epic.runtime.serialized_state import SerializedState, receive
from epic.support.errors import CollectiveError, EpicError, InputError

_REPORT_SECONDS = 0.25


@dataclass(frozen=True)
class Migration:
    """What came of `Communicator.migrate`."""

    committed: bool
    """The same on every rank."""
    has_left: bool = False
    """A replacement has this process's rank, and its communicator is closed."""
    reason: str = ""
    """Why it was called off."""


def checked_moves(moves: Mapping[int, str | int], size: int) -> dict[int, str | int]:
    try:
        checked = {whole_number(rank, "a rank"): _checked_host(host) for rank, host in moves.items()}
    except (AttributeError, InputError):
        raise InputError("moves must map ranks to their new hosts, such as {1: 'node5'}") from None
    if not checked:
        raise InputError("there are no moves")
    if unknown := [rank for rank in checked if not 0 <= rank < size]:
        raise InputError(f"there is no rank {unknown[0]} to move: the group has {size}")
    return checked


def _checked_host(host: str | int) -> str | int:
    return str(host) if isinstance(host, str) else whole_number(host, "a host that is not a name")


def hand_over(
    membership: Membership, moves: dict[int, str | int], state: Any, seconds: float, has_subgroups: bool
) -> tuple[Migration, Membership | None]:
    """The part of every rank of the old group. Also returns its place in the new one."""
    part, is_moving = Part(membership.member, next(membership.migrations)), membership.member.rank in moves
    participant = Participant(membership.site, part, seconds, lambda: membership.is_aborted)
    with _taking_part(participant) as stack:
        participant.propose(moves)
        if is_moving:
            try:
                if has_subgroups:
                    raise InputError("it is in a subgroup that is still open")
                _carry(participant, stack, SerializedState(state).send)
            except (EpicError, MemoryError) as error:
                participant.report(Stage.FAILED, f"could not send its state: {str(error) or 'out of memory'}")
        successor = participant.conclude(Stage.CARRYING)
    committed = participant.progress.verdict is Verdict.COMMITTED
    if committed and not is_moving and not successor:
        raise CollectiveError("this rank's lease lapsed while its group was formed anew")
    return Migration(committed, committed and is_moving, participant.progress.reason), successor


@contextmanager
def standing_in(
    site: Site, job: str, seconds: float, load: Callable[[Any], object] | None
) -> Iterator[tuple[Membership, Any]]:
    """The part of a replacement. Yields its place in the new group, which it gives up if the block fails, and state."""
    participant = Participant.stand_by(site, job, seconds)
    with _taking_part(participant) as stack:
        state = _carry(participant, stack, receive)
        if load and participant.is_pending:
            load(state)
        successor = participant.conclude(Stage.LOADED)
        if not successor:
            raise CollectiveError(f"the migration was called off: {participant.progress.reason}")
        yield successor, state


def own_host(host: str | int | None) -> str | int:
    try:
        if host is not None:
            return _checked_host(host)
        return os.environ.get("EPIC_HOST") or int(os.environ["RANK"])
    except (KeyError, InputError, ValueError):
        raise InputError("a replacement must know its host: set EPIC_HOST to its name in the fabric") from None


@contextmanager
def _taking_part(participant: Participant) -> Iterator[ExitStack]:
    """Yields what closes the pair. It stays open until the verdict, since leaving it calls the migration off."""
    with ExitStack() as stack:
        try:
            yield stack
        except BaseException as error:
            participant.withdraw(f"failed with {error!a}")
            raise


def _carry(participant: Participant, stack: ExitStack, transfer: Callable[[Collectives], Any]) -> Any:
    """Sends or receives in the background, and stops as soon as the migration is called off."""
    while participant.is_pending and not participant.progress.admission:
        participant.report(Stage.UNPAIRED)
    if not participant.is_pending or not (admission := participant.progress.admission):
        return None
    pair = stack.enter_context(Collectives(Membership.admitted(participant.site, admission), record_flags=TRANSFER))
    carrying = pair.submit(transfer, pair)
    stack.callback(lambda: None if carrying.done() else pair.abort())
    while participant.is_pending and not wait([carrying], _REPORT_SECONDS).done:
        participant.report(Stage.CARRYING, waits=False)
    return carrying.result() if participant.is_pending else None
