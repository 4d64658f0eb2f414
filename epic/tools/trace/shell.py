"""Running `ip` on the nodes of a network, through a command prefix."""

from __future__ import annotations

import json
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from epic.support.errors import InputError, ToolError

T = TypeVar("T")
Prefix = Callable[[str], Sequence[str]]
"""For a node, the words that go before a command to run it there."""

_AT_ONCE = 16
_LINES_PER_RUN = 20_000
_FAILURE = re.compile(r"^(?:RTNETLINK answers|Error): (.*)\nCommand failed -:(\d+)$", re.M)


def parse_prefix(text: str) -> Prefix:
    """Split as a shell would, but never given to one. A node's name takes the place of `{}`."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot read the command prefix {text!r}: {str(error).lower()}") from None
    if not any("{}" in word for word in words):
        raise InputError(f"the command prefix {text!r} needs {{}} for the node's name, as in 'ip netns exec {{}}'")
    return lambda node: [word.replace("{}", node) for word in words]


def on_each(nodes: Iterable[str], action: Callable[[str], T]) -> dict[str, T]:
    names, pool = list(nodes), ThreadPoolExecutor(_AT_ONCE)
    try:
        return dict(zip(names, pool.map(action, names), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)


class Shell:
    def __init__(self, prefix: Prefix, seconds: float) -> None:
        self._prefix, self._seconds = prefix, seconds

    def run(self, node: str, command: Sequence[str], script: str = "") -> subprocess.CompletedProcess[str]:
        words = [*self._prefix(node), *command]
        try:
            return subprocess.run(
                words, input=script, capture_output=True, text=True, errors="replace", timeout=self._seconds
            )
        except subprocess.TimeoutExpired:
            raise ToolError(f"{node} did not answer within {self._seconds:g} s: {shlex.join(words)}") from None
        except OSError as error:
            raise ToolError(f"cannot run {words[0]}: {error.strerror}") from None

    def ip(self, node: str, lines: Sequence[str]) -> list[list[dict[str, Any]] | str]:
        """For each command of `ip`, what it found or the kernel's refusal."""
        chunks = (lines[start : start + _LINES_PER_RUN] for start in range(0, len(lines), _LINES_PER_RUN))
        return [result for chunk in chunks for result in self._batch(node, chunk)]

    def _batch(self, node: str, lines: Sequence[str]) -> list[list[dict[str, Any]] | str]:
        done = self.run(node, ["ip", "-json", "-force", "-batch", "-"], "".join(f"{line}\n" for line in lines))
        refusals = {int(number) - 1: reason for reason, number in _FAILURE.findall(done.stderr)}
        try:
            # A login may print a greeting.
            found = [json.loads(line) for line in done.stdout.splitlines() if line.startswith(("[{", "[]"))]
        except ValueError:  # It is reported below, as no answer.
            found = []
        if len(found) + len(refusals) != len(lines) or max(refusals, default=0) >= len(lines):
            said = "".join(c for c in done.stderr.strip()[:500] if c.isprintable() or c == "\n")
            hint = "it gave no answer; the prefix must pass standard input on, as 'docker exec -i' does"
            raise ToolError(f"cannot ask {node} with {shlex.join(done.args)}: {said or hint}")
        results = iter(found)
        return [refusals[index] if index in refusals else next(results) for index in range(len(lines))]
