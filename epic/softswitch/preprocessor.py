"""The C preprocessor, run as p4c runs it, and the way back from its output to the user's files."""

from __future__ import annotations

import os
import posixpath
import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from epic.formats.p4_includes import LIBRARY, write_sources
from epic.support import native
from epic.support.errors import SourceError, Span, ToolError

_SECONDS = 60
_SYSTEM = "../system"
_MARKER = re.compile(r'# (\d+) "((?:[^"\\]|\\.)*)"( 1)?(?: \d)*')
_ERROR = re.compile(r"^(.+?):(\d+):(?:(\d+):)? (?:fatal )?error: (.*)", re.M)
_COMMENT = re.compile(r"/\*.*?\*/")


class Preprocessed:
    def __init__(self, name: str, text: str, includes: Mapping[str, str], system_files: Iterable[str]) -> None:
        """The system's files are empty, since the translator knows what they declare."""
        self._directory, self._main = posixpath.split(name)
        self._sources = {**includes, self._main: text}
        self._system = {f"{_SYSTEM}/{file}": "" for file in system_files}
        self.system_includes: list[str] = []
        self._lines: list[str] = []
        self._origins: list[tuple[str, int]] = []
        file, number = self._main, 1
        for line in self._run().split("\n"):
            if marker := _MARKER.fullmatch(line):
                entered = posixpath.normpath(marker[2])
                if marker[3] and not entered.startswith("<"):
                    self._enter(entered, self._span(file, number, 1))
                file, number = entered, int(marker[1])
            else:
                self._lines.append(line)
                self._origins.append((file, number))
                number += 1
        self.code = "\n".join(self._lines)

    def span(self, line: int, column: int) -> Span:
        """Where a place in `code` was written. In or after a macro, that is only known to the line."""
        index = min(line, len(self._lines)) - 1 if line > 0 else self.code.rstrip().count("\n")
        file, number = self._origins[index]
        before = "".join(self._lines[index][: max(column, 1)].split())
        written = _COMMENT.sub(lambda comment: " " * len(comment[0]), self._span(file, number, 1).text)
        columns = [at for at, character in enumerate(written, start=1) if not character.isspace()] or [1]
        is_unchanged = before and "".join(written.split()).startswith(before)
        return self._span(file, number, columns[len(before) - 1 if is_unchanged else 0])

    def start(self) -> Span:
        return self._span(self._main, 1, 1)

    def _span(self, file: str, line: int, column: int) -> Span:
        lines = self._sources.get(file, "").split("\n")
        text = lines[line - 1] if 0 < line <= len(lines) else ""
        return Span(posixpath.join(self._directory, file), line, column, 1, text)

    def _enter(self, file: str, at: Span) -> None:
        if file in self._system:
            self.system_includes.append(posixpath.basename(file))
        elif file not in self._sources:
            raise SourceError(at, f"'{file}' is outside the program's directory", "copy it beside the program")

    def _run(self) -> str:
        command = [*native.compiler(), "-E", "-w", "-undef", "-nostdinc", "-x", "assembler-with-cpp"]
        command += [f"-I{_SYSTEM}", f"-I{LIBRARY}", f"./{self._main}"]
        with tempfile.TemporaryDirectory(prefix="epicc-") as scratch:
            directory = Path(scratch) / "program"
            write_sources(directory, self._sources | self._system)
            try:
                done = subprocess.run(
                    command,
                    cwd=directory,
                    env=os.environ | {"LC_ALL": "C"},
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_SECONDS,
                )
            except subprocess.TimeoutExpired:
                raise SourceError(self.start(), f"the preprocessor did not finish within {_SECONDS} s") from None
        if done.returncode:
            raise self._failure(done.stderr.decode(errors="replace"))
        return done.stdout.decode(errors="replace")

    def _failure(self, complaints: str) -> Exception:
        error = _ERROR.search(complaints)
        if not error:
            return ToolError(f"the C preprocessor failed on {self._main}:\n{complaints.strip()[-4000:]}")
        span, hint = self._span(posixpath.normpath(error[1]), int(error[2]), int(error[3] or 1)), ""
        if "No such file" in error[4] or "not found" in error[4]:
            known = ", ".join(map(posixpath.basename, self._system))
            hint = f"the embedded switch has {known}; other files must be in or below the program's directory"
        return SourceError(span, error[4], hint)
