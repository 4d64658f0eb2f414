"""Reads the samples out of README.md, CONTRIBUTING.md and the pages under docs/, and runs them.

A page is written for a reader in a checkout, with `.venv` made and activated. Each sample runs by itself in a scratch
directory that looks like one, so a block may not depend on an earlier block's results.

- A block whose first line is a comment with only a file's name, such as `# job.py` or `/* rank.c */`, is that file in
  all the page's samples. One of their commands must lead to it.
- One shell runs the lines of an `sh` block. Each must exit with 0, or with N if its comment says `exits with N`.
- In a `console` block the commands follow `$ `, and the other lines are all that they print, on either stream. `...`
  stands for any text, and alone on a line for any lines.
- Without a name, an `epic` block is compiled, as a fabric if it has no collective; a `python` block is run; and a `c`
  block is built and run.
- Only architecture.md may have blocks without a language, for its diagrams.
- A command in backticks is run, unless it has a placeholder in capitals or only names an `epicc` command.

Any other block is an error. As with the real `sudo`, `.venv` is not on the PATH of a command that runs under it. In
test_manual.py, NEEDS says which commands skip without a tool, and DEPARTURES which are not run as written.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.common import ROOT

_FILE_NAME = re.compile(r"(?:#|//|/\*) ([\w-]+(?:\.\w+)+)(?: \*/)?\n")
_COMMAND = re.compile(r"(\w+=\S+ )*(\S*/)?(epicc|make|python3?|pip|pytest|apt|sudo|cc|sh|torchrun|mpirun|tshark) \S")
_PLACEHOLDER = re.compile(r"(?<![\w$=-])[A-Z]+(?![\w=])")
_UNNAMED = {
    "epic": ("sample.epic", ["epicc compile sample.epic --emit ir"]),
    "fabric": ("sample.epic", ["epicc compile examples/allreduce.epic --fabric sample.epic --emit ir"]),
    "python": ("sample.py", ["python sample.py"]),
    "c": ("sample.c", ["cc -Wall -Wextra -Werror sample.c $(epicc flags) -o sample", "./sample"]),
}
_NOT_SOURCE = shutil.ignore_patterns(".*", "build", "dist", "__pycache__")


class Command(NamedTuple):
    text: str
    output: str | None = None

    @property
    def status(self):
        stated = re.search(r"#.*\bexits with (\d+)", self.text)
        return int(stated[1]) if stated else 0

    @property
    def bare(self):
        return re.sub(r"\s+# .*", "", self.text)


class Sample(NamedTuple):
    place: str
    commands: list[Command]
    files: dict[str, str]

    def text_behind(self, command):
        """The command, and every file of the page or script of examples/ that it leads to."""
        scripts = (path for path in (ROOT / "examples").iterdir() if path.suffix == ".py")
        files, text = {f"examples/{path.name}": path.read_text() for path in scripts} | self.files, command.bare
        while named := [name for name in files if name in text]:
            text += "".join(f"\n{files.pop(name)}" for name in named)
        return text


class Page:
    def __init__(self, path):
        self.path = path
        self.name = path.relative_to(ROOT).as_posix() if path.is_relative_to(ROOT) else path.name
        self.files, self.faults, self.spans, self.links, self.anchors, self.samples = {}, [], [], [], set(), []
        tokens, line = MarkdownIt().enable("table").parse(path.read_text()), 0
        blocks = [token for token in tokens if token.type in ("fence", "code_block")]
        self.files = {name[1]: block.content for block in blocks if (name := _FILE_NAME.match(block.content))}
        for before, token in zip([None, *tokens], tokens, strict=False):
            line = token.map[0] + 1 if token.map else line
            if token in blocks and not _FILE_NAME.match(token.content):
                self._add_block(f"{self.name}:{line}", token.info, token.content)
            elif token.type == "inline":
                self._add_inline(f"{self.name}:{line}", token.children, is_heading=before.type == "heading_open")
        used = "\n".join(sample.text_behind(command) for sample in self.samples for command in sample.commands)
        self.faults += [f"{self.name}: no command uses {name}" for name in self.files if name not in used]

    def _add_block(self, place, language, text):
        if language == "sh" and (lines := [line for line in text.replace("\\\n", "").splitlines() if line.strip()]):
            self.samples.append(Sample(place, [Command(line) for line in lines if line[0] != "#"], self.files))
        elif language == "console" and text.startswith("$ "):
            parts = (part.partition("\n") for part in re.split(r"^\$ ", text, flags=re.M)[1:])
            self.samples.append(Sample(place, [Command(line, output) for line, _, output in parts], self.files))
        elif language in _UNNAMED:
            name, lines = _UNNAMED["fabric" if language == "epic" and "collective" not in text else language]
            self.samples.append(Sample(place, list(map(Command, lines)), self.files | {name: text}))
        elif language or self.path.name != "architecture.md":
            self.faults.append(f"{place}: nothing runs this block; see tests/support/manual.py")

    def _add_inline(self, place, tokens, is_heading):
        if is_heading:  # As GitHub makes them.
            anchor = re.sub(r"[^\w -]", "", "".join(token.content for token in tokens).lower()).replace(" ", "-")
            self.anchors.add(anchor)
        for token in tokens:
            if token.type in ("link_open", "image"):
                self.links.append(token.attrs.get("href") or token.attrs["src"])
            elif token.type == "code_inline":
                self.spans.append(token.content)
                if _is_whole_command(token.content):
                    self.samples.append(Sample(place, [Command(token.content)], self.files))


def _is_whole_command(text):
    return _COMMAND.match(text) and not _PLACEHOLDER.search(text) and not re.fullmatch(r"epicc( [a-z]+)+", text)


def shows(shown, printed):
    """Whether the output on a page stands for what was printed."""
    lines = (
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in shown.rstrip().splitlines()
    )
    return bool(re.fullmatch("".join(lines), printed.rstrip() + "\n" if printed.strip() else ""))


def make_checkout(directory, whole=False):
    """Its `.venv` leads to this Python and this source, and is up to date for `make`."""
    if whole:
        shutil.copytree(ROOT, directory, ignore=_NOT_SOURCE, dirs_exist_ok=True)
    else:
        for name in ("examples", "docs", "tests/data"):
            shutil.copytree(ROOT / name, directory / name, ignore=_NOT_SOURCE)
        for name in ("Makefile", "pyproject.toml"):
            shutil.copy(ROOT / name, directory)
    python, programs = shlex.quote(sys.executable), directory / ".venv" / "bin"
    programs.mkdir(parents=True)
    for name, command in {
        **dict.fromkeys(("python", "python3"), python),
        **{name: f"{python} -m {name}" for name in ("ruff", "mypy")},
        "epicc": f"{python} -m epic",
        "torchrun": f"{python} -m torch.distributed.run",
        "sudo": f"env PATH={shlex.quote(os.environ['PATH'])}",
    }.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (programs / name).chmod(0o755)
    (programs / "activate").touch()
    (programs / "pip").touch()
    for stamp in re.findall(r"\$\(VENV\)/(\.\w+)", (ROOT / "Makefile").read_text()):
        (programs.parent / stamp).touch()


def run(commands, files, directory, seconds):
    """Runs the commands in one shell, and returns each one's exit status and output. Nothing outlives it."""
    for name, text in files.items():
        (directory / name).write_text(text)
    logs = directory / ".logs"
    logs.mkdir()
    script = "".join(
        f"{{ {command.text}\n}} >{shlex.quote(f'{logs}/{index}')} 2>&1; echo $? >>{shlex.quote(f'{logs}/statuses')}\n"
        for index, command in enumerate(commands)
    )
    environment = {name: value for name, value in os.environ.items() if not re.match("EPIC_|MAKE|MANUAL$|ARGS$", name)}
    environment |= {"PATH": f"{directory}/.venv/bin:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    environment |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    shell = subprocess.Popen(
        ["bash", "-c", script], cwd=directory, env=environment, stdin=subprocess.DEVNULL, start_new_session=True
    )
    try:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(seconds)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
        shell.wait()
    statuses = [int(word) for word in _read(logs / "statuses").split()] + [None] * len(commands)
    return [(statuses[index], _read(logs / str(index))) for index in range(len(commands))]


def _read(path):
    return path.read_text(errors="replace") if path.exists() else ""
