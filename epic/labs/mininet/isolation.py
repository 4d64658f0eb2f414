"""Calling a function inside new network, process and mount namespaces.

The function runs as process 1 there. When it ends, for whatever reason, the kernel removes every process,
interface and scratch file that it made, so a lab needs no clean-up and cannot meet another.
"""

from __future__ import annotations

import logging
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from epic.support import native
from epic.support.errors import EpicError, ToolError
from epic.support.files import PACKAGE

T = TypeVar("T")
TOOLS = dict.fromkeys(("unshare", "setpriv"), "apt install util-linux") | {"mount": "apt install mount"}
_UNSHARE = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "--pid", "--ipc", "--mount-proc", "--kill-child"]
_EXIT_SECONDS = 10
_RESOLVER = "/etc/resolv.conf"
_OPEN_FILES = 16384
_log = logging.getLogger(__name__)


def python_command(module: str) -> list[str]:
    """Runs the `main` of one of our modules, also from a checkout that is not installed."""
    start = f"import sys; del sys.path[0]; sys.path.append(sys.argv.pop(1)); from {module} import main; main()"
    return [sys.executable, "-c", start, str(PACKAGE.parent)]


def isolated(function: Callable[..., T], *arguments: Any, descriptors: Sequence[int] = ()) -> T:
    """The function, its arguments and its result must be picklable. It inherits `descriptors`."""
    _log.info("starting a lab in new namespaces; its own log follows when it ends")
    with tempfile.TemporaryDirectory(prefix="epicc-") as scratch:
        process = subprocess.Popen(
            [*_UNSHARE, *python_command(__name__), scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C is for us to handle.
        )
        try:
            answer, log = process.communicate(pickle.dumps(sys.path) + pickle.dumps((function, arguments)))
        finally:
            _end(process)
    if process.returncode or not answer:
        detail = log.decode(errors="replace").strip()[-4000:] or f"exit status {process.returncode}"
        hint = "\nIn a container, it needs CAP_SYS_ADMIN and CAP_NET_ADMIN." if detail.startswith("unshare:") else ""
        raise ToolError(f"the lab failed: {detail}{hint}")
    if log and _log.isEnabledFor(logging.INFO):
        _log.info("the lab said:\n%s", log.decode(errors="replace").rstrip())
    result: T | EpicError = pickle.loads(answer)
    if isinstance(result, EpicError):
        raise result
    return result


def _end(process: subprocess.Popen[bytes]) -> None:
    """`unshare` returns only when its namespace is empty, so it is its child that we kill."""
    if process.poll() is None:
        with suppress(OSError, IndexError, subprocess.TimeoutExpired):  # Then `--kill-child` does it.
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            os.kill(int(children[0]), signal.SIGKILL)
            process.wait(_EXIT_SECONDS)
        process.kill()
        process.wait()


def _suit_mininet() -> None:
    """Each of its nodes is an interactive bash, which holds two of our descriptors."""
    # bash would cut the user's history file to 500 lines, and Mininet takes anything that it prints for an error.
    os.environ["HISTFILE"] = ""
    for name in ("PROMPT_COMMAND", "PS0", "TMOUT"):
        os.environ.pop(name, None)
    # The usual 1,024 are too few for a large fabric. More would be slow, since mnexec closes each possible one.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_OPEN_FILES, most), most))


def _answer() -> None:
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.path[:0] = pickle.load(sys.stdin.buffer)
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        native.run_tool(["mount", "-t", "tmpfs", "-o", "mode=700", "tmpfs", sys.argv[1]])
        if os.path.exists(_RESOLVER):  # No name server can be reached from here, so no one should wait for one.
            native.run_tool(["mount", "--bind", os.devnull, _RESOLVER])
        tempfile.tempdir = os.environ["TMPDIR"] = sys.argv[1]
        _suit_mininet()
        result = function(*arguments)
    except EpicError as error:
        result = error
    pickle.dump(result, answer)
    answer.flush()


def main() -> None:
    """Leaves by `_exit`, since a normal exit would wait for the lab's processes, which never end."""
    try:
        _answer()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
