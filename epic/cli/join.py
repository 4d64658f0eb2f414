"""`epicc join`, which epic_connect() runs on behalf of a C program."""

from __future__ import annotations

import logging
import os
import signal
import sys

import click

from epic.control.client.environment import is_reproducible, setting
from epic.control.client.session import Membership
from epic.runtime.arguments import job_tolerance
from epic.runtime.binding import library
from epic.runtime.image import group_image, refusal_image
from epic.runtime.program import Program
from epic.support.errors import CollectiveError, EpicError, InputError

_log = logging.getLogger(__name__)


@click.command("join", hidden=True)
@click.argument("rank", type=int)
@click.argument("ranks", type=int)
@click.argument("connection")
def command(rank: int, ranks: int, connection: str) -> None:
    """Write a group to standard output, and stay in it until standard input ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the program to handle.
    # Not sys.stdin, whose lock Python needs at its end, while the program's reader may still hold it.
    program = Program(open(0, "rb", closefd=False), sys.stdout.buffer)  # noqa: SIM115
    try:
        name, _, job_rank = connection.partition(":")  # A number, or a subgroup's name and the rank in the job.
        key, process = f"{setting('EPIC_JOB')}/{'c.' if job_rank else 'c'}{name}", os.environ.get("EPIC_JOIN_FOR")
        is_first_release = not os.environ.get("EPIC_JOIN_REVISION")  # Its library states none, and takes no orders.
        membership = Membership(
            key,
            rank,
            ranks,
            place=int(job_rank) if job_rank else None,
            wants_switches=ranks > 1 or not job_rank,  # A subgroup of one gets no stripes, so it names its NIC.
            can_take_turns=False,
            process=process,
            tolerance=job_tolerance(),
            revision=1 if is_first_release else 2,
            reproducible=_is_reproducible(is_first_release),
            nics=None if is_first_release else program,
        )
    except EpicError as error:
        c = library().c
        status = {InputError: c.EPIC_ERROR_ARGUMENT, CollectiveError: c.EPIC_ERROR_TIMEOUT}.get(
            type(error), c.EPIC_ERROR_SYSTEM
        )
        program.send(refusal_image(status, str(error)))
        return
    try:
        program.send(group_image(membership.config, membership.options.min_retransmit_ns))
        membership.follow(program)
        program.wait_until_closed()
        membership.stop_following()
        if loss := membership.loss():  # The program's own errors cannot know of it.
            _log.warning("%s", loss)
    finally:
        membership.leave()


def _is_reproducible(is_first_release: bool) -> bool:
    if is_reproducible() and is_first_release:
        raise InputError("EPIC_REPRODUCIBLE needs a later libepic than this program's")
    return bool(os.environ.get("EPIC_JOIN_REPRODUCIBLE"))
