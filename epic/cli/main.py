"""The entry point. A command's module is imported only when that command runs."""

from __future__ import annotations

import logging
import os
import signal
import sys
from functools import cache
from importlib import import_module

import click

from epic.support.errors import EpicError, SourceError
from epic.support.log import PROGRESS, start_log

COMMANDS = (
    *("compile", "merge", "explain", "run", "bench", "verify"),
    *("launch", "manager", "agent", "doctor", "fabric", "flags", "join"),
    *("trace", "diagnose", "simulate", "defrag"),
)


def _set_verbosity(_: click.Context, __: click.Parameter, count: int) -> None:
    if count:
        os.environ["EPIC_LOG"] = "info" if count == 1 else "debug"  # The ranks and labs that we start inherit it.
        start_log()


_verbose_option = click.option(
    "-v",
    "--verbose",
    count=True,
    expose_value=False,
    show_default=False,
    callback=_set_verbosity,
    help="Log what is chosen; -vv says more.",
)


@cache
def _load(name: str) -> click.Command:
    command: click.Command = import_module(f"epic.cli.{name}").command
    for each in (command, *getattr(command, "commands", {}).values()):
        _verbose_option(each)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="epicc", prog_name="epicc")
@_verbose_option
def epicc() -> None:
    """A compiler for in-network collectives on Ethernet.

    Exit status: 0 success, 1 a check failed, 2 bad input or a missing tool.
    """


def main() -> None:
    # As exceptions, these stop labs and remove scratch files on their way out.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    logging.addLevelName(logging.WARNING, "warning")
    logging.basicConfig(format="%(levelname)s: %(message)s")
    if sys.stderr.isatty():
        PROGRESS.addHandler(logging.StreamHandler())
        PROGRESS.setLevel(logging.INFO)
    try:
        start_log()
        epicc(prog_name="epicc")
    except EpicError as error:
        click.echo(error if isinstance(error, SourceError) else f"error: {error}", err=True)
        sys.exit(error.exit_status)
    except (OSError, MemoryError) as error:
        click.echo(f"error: {str(error) or 'out of memory'}", err=True)
        os._exit(2)  # Without flushing standard output, which may be what failed.
