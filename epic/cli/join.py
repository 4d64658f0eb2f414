"""`epicc join`, which epic_connect() runs on behalf of a C program."""

from __future__ import annotations

import logging
import os
import signal
import sys

import click

from epic.control.client.session import Membership, setting
from epic.runtime.arguments import job_tolerance
from epic.runtime.binding import library
from epic.runtime.image import group_image, refusal_image
from epic.support.errors import CollectiveError, EpicError, InputError

_log = logging.getLogger(__name__)


@click.command("join", hidden=True)
@click.argument("rank", type=int)
@click.argument("ranks", type=int)
@click.argument("connection", type=int)
def command(rank: int, ranks: int, connection: int) -> None:
    """Write a group to standard output, and stay in it until standard input ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the program to handle.
    try:
        key, process = f"{setting('EPIC_JOB')}/c{connection}", os.environ.get("EPIC_JOIN_FOR")
        revision = 2 if os.environ.get("EPIC_JOIN_REVISION") else 1  # The first release's library states none.
        membership = Membership(
            key, rank, ranks, can_take_turns=False, process=process, tolerance=job_tolerance(), revision=revision
        )
    except EpicError as error:
        c = library().c
        status = {InputError: c.EPIC_ERROR_ARGUMENT, CollectiveError: c.EPIC_ERROR_TIMEOUT}.get(
            type(error), c.EPIC_ERROR_SYSTEM
        )
        sys.stdout.buffer.write(refusal_image(status, str(error)))
        return
    try:
        sys.stdout.buffer.write(group_image(membership.config, membership.options.min_retransmit_ns))
        sys.stdout.buffer.flush()
        while sys.stdin.buffer.read(1):  # A byte means that the group has given up its switches.
            membership.fall_back()
        if loss := membership.loss():  # The program's own errors cannot know of it.
            _log.warning("%s", loss)
    finally:
        membership.leave()
