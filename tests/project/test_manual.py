"""The manual is true: its samples run, its links resolve, and what it names exists.

tests/support/manual.py says how a page must be written. `make manual` sets MANUAL=whole, to run the long samples too.
"""

import os
import re
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import click
import pytest

from epic.cli.main import epicc
from epic.labs.mininet import bmv2
from epic.targets.tofino import compiler
from tests.support.common import ROOT, need, need_mininet
from tests.support.manual import Command, Page, make_checkout, run, shows

WHOLE = os.environ.get("MANUAL") == "whole"
SECONDS = 4 * 3600 if WHOLE else 500
COMPILER_SECONDS = 3600
DOCS = ROOT / "docs"
PAGES = {path: Page(path) for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]}
SOURCE_SUFFIXES = (".py", ".c", ".h", ".j2")
AS_WRITTEN, NOT_RUN = r"\g<0>", None
INSTALL_ASIDE = r"python -m pip install -q --no-index --no-build-isolation -t .site \1 && PYTHONPATH+=:$PWD/.site"


class Departure(NamedTuple):
    """What runs in place of the commands that match."""

    reason: str
    pattern: str
    in_make_test: str | None
    in_make_manual: str | None


DEPARTURES = [
    Departure("It would recurse.", r"make (test[\w-]*|soak|manual)", r"make --dry-run \1", r"make --dry-run \1"),
    Departure("It changes the machine.", r"(?:sudo )?apt install (.*)", NOT_RUN, r"apt-get install --simulate \1"),
    Departure(
        "It changes the environment that the tests share.",
        r"pip install (\./examples/.*)",
        INSTALL_ASIDE,
        INSTALL_ASIDE,
    ),
    Departure("It downloads.", r"pip install (.*)", NOT_RUN, r"python -m venv new && new/bin/pip install \1"),
    Departure(
        "It takes minutes.",
        r"(?:sudo )?make (lint|verbs|torch-suite|verify(?: .*)?|campaign|fuzz(?: .*)?)",
        r"make --dry-run \1",
        AS_WRITTEN,
    ),
    Departure(
        "It takes minutes.", r"epicc bench --peers gloo,mpi", r"\g<0> --ranks 2 --sizes 4KiB --repeats 1", AS_WRITTEN
    ),
    Departure("It takes minutes.", r"epicc simulate --preset tenants .*", r"\g<0> --jobs 3", AS_WRITTEN),
    Departure(
        "It takes minutes, and needs an idle machine.",
        r"(?:sudo )?\S*python -m (benchmarks\.\w+).*",
        r"python -c 'import \1'",
        AS_WRITTEN,
    ),
    Departure("It needs a Tofino.", r"python3? \S*setup_tofino\.py .*", NOT_RUN, NOT_RUN),
]


def need_unpackaged(tools):
    """These are in no package registry, so their absence is a skip even under CI."""
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"needs {' and '.join(missing)} on PATH")


TOFINO_COMPILER = r"--target tofino.* --check"
NEEDS = {
    r"--on bmv2|simple_switch_grpc": lambda: (need_unpackaged(bmv2.TOOLS), need(modules=["p4runtime_sh"])),
    TOFINO_COMPILER: lambda: need_unpackaged(compiler.TOOLS),
    r"^sudo |--peers|^python -m benchmarks.(against_peers|bfloat16|ddp|recovery|reducers|switch_cpu)": need_mininet,
    r"^python -m benchmarks.gradients": lambda: need(modules=["transformers"]),
    r"torch|--peers|benchmarks.(bfloat16|loss_curve|recovery|reducers)": lambda: need(modules=["torch"]),
    r"mpirun|mpicc|--peers": lambda: need(tools=["mpirun", "mpicc"]),
    r"^tshark": lambda: need(tools=["tshark"]),
    r"epicc defrag|monkeytree": lambda: need(modules=["highspy"]),
    r"--plot|benchmarks.(loss|unshaped|link_rates|flow_times|cluster_monkeytree)": lambda: need(modules=["matplotlib"]),
    r"^python -m benchmarks.against_spin": lambda: need(tools=["spin"]),
    r"^make fuzz": lambda: need(tools=["clang"], modules=["atheris"]),
    r"^make lint": lambda: need(modules=["ruff", "mypy"]),
    r"/host verbs|-libverbs": lambda: need(
        tools=[] if Path("/usr/include/infiniband").exists() else ["libibverbs-dev"]
    ),
}


def in_place_of(command):
    for departure in DEPARTURES:
        if match := re.fullmatch(departure.pattern, command.bare):
            template = departure.in_make_manual if WHOLE else departure.in_make_test
            return command if template == AS_WRITTEN else template and Command(match.expand(template))
    return command


def lacking(text):
    try:
        for pattern, require in NEEDS.items():
            if re.search(pattern, text):
                require()
    except pytest.skip.Exception as skip:
        return skip.msg
    return None


def faults_of(commands, results):
    for command, (status, printed) in zip(commands, results, strict=True):
        missed_a_target = "benchmarks." in command.text and status == 1 and "MISSED" in printed
        if (status != command.status and not missed_a_target) or "Traceback" in printed:
            yield f"$ {command.text}\n{'did not end' if status is None else f'exited with {status}'}:\n{printed}"
        elif command.output is not None and not shows(command.output, printed):
            yield f"$ {command.text}\nThe page shows:\n{command.output}\nIt printed:\n{printed}"


def samples():
    """Each once, though several pages may give it."""
    distinct = {}
    for sample in (sample for page in PAGES.values() for sample in page.samples):
        if any(map(in_place_of, sample.commands)):
            distinct.setdefault((*sample.commands, *map(sample.text_behind, sample.commands)), sample)
    for sample in distinct.values():
        compiles = any(re.search(TOFINO_COMPILER, command.text) for command in sample.commands)
        seconds = max(SECONDS, COMPILER_SECONDS * compiles)
        marks = [pytest.mark.timeout(seconds + 60), *([pytest.mark.slow, pytest.mark.soak] if compiles else [])]
        yield pytest.param(sample, seconds, id=sample.place, marks=marks)


@pytest.mark.parametrize(("sample", "seconds"), list(samples()))
def test_sample(sample, seconds, tmp_path):
    lacks = {command: lacking(sample.text_behind(command)) for command in map(in_place_of, sample.commands) if command}
    commands = [command for command in map(in_place_of, sample.commands) if command and not lacks[command]]
    make_checkout(tmp_path, WHOLE)
    if faults := list(faults_of(commands, run(commands, sample.files, tmp_path, seconds))):
        pytest.fail("\n".join([sample.place, *faults]), pytrace=False)
    if left_out := [f"`{command.bare}` {lack}" for command, lack in lacks.items() if lack]:
        pytest.skip("; ".join(left_out))


def test_no_block_is_left_out():
    assert [fault for page in PAGES.values() for fault in page.faults] == []


def test_every_departure_is_still_needed():
    lines = [command.bare for page in PAGES.values() for sample in page.samples for command in sample.commands]
    assert [each.pattern for each in DEPARTURES if not any(re.fullmatch(each.pattern, line) for line in lines)] == []


def broken_links(page, pages):
    for link in page.links:
        name, _, anchor = link.partition("#")
        target = (page.path.parent / name).resolve() if name else page.path
        if "://" not in link and not (
            anchor in pages[target].anchors if anchor and target in pages else target.exists()
        ):
            yield f"{page.name}: {link}"


def test_links_resolve():
    assert [link for page in PAGES.values() for link in broken_links(page, PAGES)] == []


def test_the_index_lists_every_page():
    index = PAGES[DOCS / "README.md"]
    listed = {index.path, *(DOCS / link for link in index.links)}
    assert [page.name for path, page in PAGES.items() if path.is_relative_to(DOCS) and path not in listed] == []


def test_the_pages_that_the_source_cites_exist():
    folders = ("epic", "libepic", "templates", "examples", "benchmarks", "fuzz")
    sources = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in SOURCE_SUFFIXES]
    cited = {name for path in sources for name in re.findall(r"\bdocs/[\w/-]+\.(?:md|svg)", path.read_text())}
    assert cited and [name for name in sorted(cited) if not (ROOT / name).exists()] == []


def options_of(command):
    own = {"--help", *(name for parameter in command.params for name in parameter.opts)}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


def unknown_names(page):
    """Commands, options, extras and files of the source, also in samples that are not run."""
    context = click.Context(epicc)
    options = {name: options_of(epicc.get_command(context, name)) for name in epicc.list_commands(context)}
    scripts = [*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("fuzz/*.py"), *ROOT.glob("epic/tools/campaign/*.py")]
    anywhere = set(re.findall(r'"(--[\w-]+)"', "".join(map(Path.read_text, scripts)))).union(*options.values())
    extras = re.findall(r"^(\w+) = \[", (ROOT / "pyproject.toml").read_text(), flags=re.M)
    for text in [*page.spans, *(command.text for sample in page.samples for command in sample.commands)]:
        words = re.match(r"(epicc )?([a-z]*)", text)
        if words[1] and words[2] and words[2] not in options:
            yield f"{page.name}: epicc {words[2]}"
        known = options.get(words[2], anywhere if re.search(r"^--|-m benchmarks\.", text) else None)
        used = re.findall(r"(?<!\S)--[a-z][\w-]*", text.partition(" -- ")[0])
        yield from (f"{page.name}: {option} in {text}" for option in used if known and option not in known)
        for listed in re.findall(r"'\.\[([\w,]+)\]'", text):
            yield from (f"{page.name}: the extra {name}" for name in listed.split(",") if name not in extras)
        for module in re.findall(r"-m (benchmarks\.\w+)", text):
            if not find_spec(module):
                yield f"{page.name}: {module}"
        path = re.fullmatch(r"([\w.]+)/[\w./-]*", text)
        if path and path[1] not in ("build", ".venv", ".") and (ROOT / path[1]).is_dir() and not (ROOT / text).exists():
            yield f"{page.name}: {text}"


def test_what_is_named_exists():
    assert [name for page in PAGES.values() for name in unknown_names(page)] == []


def page_of(text, directory):
    (directory / "page.md").write_text(text)
    return Page(directory / "page.md")


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nfalse\ntrue\n```",
        "```sh\ntrue  # exits with 1\n```",
        "```sh\nexit\ntrue\n```",
        "```console\n$ echo 12\n1\n```",
        "```console\n$ seq 3\n1\n...\n2\n```",
        "```console\n$ echo a surprise\n```",
        "```python\nraise SystemExit(3)\n```",
        "```epic\ngroup g = many ranks\n```",
        "| a |\n| - |\n| `make nothing` |",
    ],
)
def test_a_wrong_sample_fails(text, tmp_path):
    (sample,) = page_of(text, tmp_path).samples
    make_checkout(tmp_path)
    assert list(faults_of(sample.commands, run(sample.commands, sample.files, tmp_path, SECONDS)))


@pytest.mark.parametrize(
    "text",
    [
        "```\nepicc run a.epic\n```",
        "    indented",
        "- item\n\n  ```yaml\n  a: b\n  ```",
        "```csv\n# unused.csv\na,b\n```",
        "[a](nowhere.md)",
        "# Here\n[a](#there)",
        "`epicc rum`",
        "`epicc run SPEC --window 2`",
        "`--no-such-option`",
        "`pip install '.[nothing]'`",
        "`epic/nothing.py`",
        "`python -m benchmarks.nothing FILE`",
    ],
)
def test_a_wrong_page_fails(text, tmp_path):
    page = page_of(text, tmp_path)
    assert [*page.faults, *broken_links(page, {page.path: page}), *unknown_names(page)]
