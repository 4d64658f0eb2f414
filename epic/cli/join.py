"""`epicc join`, which epic_connect() runs on behalf of a C program."""

from __future__ import annotations

import signal
import sys

import click

from epic.control.client.session import Membership, setting
from epic.runtime.image import group_image, refusal_image
from epic.support.errors import CollectiveError, EpicError, InputError

_ARGUMENT, _SYSTEM, _TIMEOUT = 1, 2, 3  # Of epic_status.


@click.command("join", hidden=True)
@click.argument("rank", type=int)
@click.argument("ranks", type=int)
@click.argument("connection", type=int)
def command(rank: int, ranks: int, connection: int) -> None:
    """Write a group to standard output, and stay in it until standard input ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the program to handle.
    try:
        membership = Membership(f"{setting('EPIC_JOB')}/c{connection}", rank, ranks, can_take_turns=False)
    except EpicError as error:
        status = {InputError: _ARGUMENT, CollectiveError: _TIMEOUT}.get(type(error), _SYSTEM)
        sys.stdout.buffer.write(refusal_image(status, str(error)))
        return
    try:
        sys.stdout.buffer.write(group_image(membership.config, membership.options.min_retransmit_ns))
        sys.stdout.buffer.flush()
        while sys.stdin.buffer.read(1):  # A byte means that the group has given up its switches.
            membership.fall_back()
    finally:
        membership.leave()
