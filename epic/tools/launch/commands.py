"""Running users' commands side by side, and ending them."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from epic.support.files import allow_all_open_files

_POLL_SECONDS = 0.02
_TERMINATE_SECONDS = 3


class Command(NamedTuple):
    arguments: tuple[str, ...]
    environment: dict[str, str]


def run_together(
    commands: Sequence[Command], environment: dict[str, str], outputs: tuple[int, int], grace: float
) -> list[int]:
    """Once one has failed, the others have `grace` seconds to notice. Nothing that they start outlives this."""
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for arguments, own in commands:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=outputs[0],
                stderr=outputs[1],
                env=environment | own,
                start_new_session=True,
            )
            processes.append(process)
        allow_all_open_files()
        while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
            time.sleep(_POLL_SECONDS)
        _wait(processes, grace)
    finally:
        for number, seconds in ((signal.SIGTERM, _TERMINATE_SECONDS), (signal.SIGKILL, _TERMINATE_SECONDS)):
            for process in processes:
                with suppress(ProcessLookupError):  # All of it has ended already.
                    os.killpg(process.pid, number)
            _wait(processes, seconds)
    return [process.wait() for process in processes]


def _wait(processes: Sequence[subprocess.Popen[bytes]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    with suppress(subprocess.TimeoutExpired):  # The caller goes on to a stronger signal.
        for process in processes:
            process.wait(max(0.0, deadline - time.monotonic()))
