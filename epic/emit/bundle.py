"""The compiler's output: in memory, and as a directory."""

from __future__ import annotations

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from epic.emit.entries import include_entries, switch_entries
from epic.emit.host import host_files
from epic.formats.p4_includes import LIBRARY, find_includes
from epic.ir.entries import ENTRIES_VERSION, SwitchEntries, check_entries
from epic.ir.plan import PLAN_VERSION, Plan
from epic.lower.check import InvalidPlan, check_complete
from epic.lower.port_rates import within_port_rates
from epic.support.errors import InputError
from epic.support.files import read_text
from epic.support.garbage import uncollected
from epic.support.stored import MAX_FILE_BYTES, parse_versioned, to_json
from epic.targets.registry import target_names, target_of

_OWN_NAMES = ("plan.json", "switch", "host")
INCLUDE_FILE = f"{LIBRARY}/epic.p4"
"""Under switch/."""


@dataclass(frozen=True)
class Bundle:
    plan: Plan
    files: dict[str, str]
    """Text by relative path."""

    @classmethod
    @uncollected()
    def from_plan(cls, plan: Plan) -> Bundle:
        files = {"plan.json": to_json(plan)}
        entries = switch_entries(plan)
        for switch in plan.fabric.switches:
            files[f"switch/{switch.name}.p4"] = target_of(switch).program(switch)
            files[f"switch/{switch.name}.entries.json"] = to_json(entries[switch.name])
        for target in dict.fromkeys(map(target_of, plan.fabric.switches)):
            files |= {f"switch/{name}": text for name, text in target.support_files().items()}
        files |= _include_files(plan)
        files |= {f"host/{name}": text for name, text in host_files(plan).items()}
        return cls(plan, files)

    @classmethod
    def read(cls, directory: str | os.PathLike[str]) -> Bundle:
        """Opens a compiled directory. Its P4 and entries are taken as they are, edits included."""
        root = Path(directory)
        if not (root / "plan.json").is_file():
            raise InputError(f"{root} is not a compiled directory: it has no plan.json")
        files = {"plan.json": read_text(root / "plan.json", MAX_FILE_BYTES)}
        plan = parse_versioned(files["plan.json"], Plan, PLAN_VERSION, str(root / "plan.json"))
        if missing := {switch.kind for switch in plan.fabric.switches} - set(target_names()):
            raise InputError(f"{root / 'plan.json'} needs the target {min(missing)!a}, which is not installed")
        try:
            _check_references(plan)
            check_complete(plan)
        except InvalidPlan as error:
            raise InputError(f"{root / 'plan.json'} is damaged: {error}") from None
        names = [f"switch/{switch.name}.{kind}" for switch in plan.fabric.switches for kind in ("p4", "entries.json")]
        sources = (
            path for path in sorted(root.glob("host/**/*")) if path.suffix in (".c", ".h") or path.name == "Makefile"
        )
        targets = dict.fromkeys(map(target_of, plan.fabric.switches))
        scripts = (path for each in targets for name in each.support_files() for path in root.glob(f"switch/{name}"))
        library = (path for kind in ("p4", "entries.json") for path in sorted(root.glob(f"switch/{LIBRARY}/*.{kind}")))
        names += (path.relative_to(root).as_posix() for path in (*sources, *scripts, *library))
        files |= {name: read_text(root / name, MAX_FILE_BYTES) for name in names}
        for program in {files[f"switch/{switch.name}.p4"] for switch in plan.fabric.switches}:
            included = find_includes(program, lambda path: read_if_present(root / "switch" / path))
            files |= {f"switch/{path}": text for path, text in included.items()}
        for name in (name for name in names if name.endswith(".entries.json")):
            entries = parse_versioned(files[name], SwitchEntries, ENTRIES_VERSION, str(root / name))
            try:
                check_entries(entries)
            except InputError as error:
                raise InputError(f"{root / name} is damaged: {error}") from None
        return cls(plan, files)

    def program(self, switch: str) -> str:
        return self.files[f"switch/{switch}.p4"]

    def includes(self, switch: str) -> dict[str, str]:
        """The files that a switch's program includes, by their paths under switch/."""
        return find_includes(self.program(switch), lambda path: self.files.get(f"switch/{path}"))

    def entries(self, switch: str) -> SwitchEntries:
        name = f"switch/{switch}.entries.json"
        return parse_versioned(self.files[name], SwitchEntries, ENTRIES_VERSION, name)

    def with_rate(self, rate: float) -> Bundle:
        """The same programs on a fabric whose links all have this rate."""
        plan = replace(self.plan, fabric=within_port_rates(self.plan.fabric.with_rate(rate)))
        return Bundle(plan, self.files | {"plan.json": to_json(plan)})

    def write(self, directory: str | os.PathLike[str]) -> None:
        """Replaces plan.json, switch/ and host/ in a directory, all or none. Other files there are left alone."""
        root = Path(directory)
        try:
            _refuse_foreign(root)
            root.mkdir(parents=True, exist_ok=True)
            scratch = root / f".epicc-{os.urandom(4).hex()}"
            try:
                for name, text in self.files.items():
                    (scratch / "new" / name).parent.mkdir(parents=True, exist_ok=True)
                    (scratch / "new" / name).write_bytes(text.encode())
                _swap(root, scratch)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)  # What stays is hidden, and is never read.
        except OSError as error:
            raise InputError(f"cannot write {root}: {error.strerror}") from None


def read_if_present(path: Path) -> str | None:
    return read_text(path, MAX_FILE_BYTES) if os.path.isfile(path) else None


def _include_files(plan: Plan) -> dict[str, str]:
    """One include file serves all switches, with the registers of the largest."""
    entries = include_entries(plan)
    files = {f"switch/{LIBRARY}/{name}.entries.json": to_json(each) for name, each in entries.items()}
    if entries:
        largest = max((each for each in plan.fabric.switches if each.name in entries), key=lambda each: each.memory)
        files[f"switch/{INCLUDE_FILE}"] = target_of(largest).include_file(largest)
    return files


def _check_references(plan: Plan) -> None:
    """What no pass gets wrong, but a stored plan lacks if a part of it was deleted or renamed."""
    if not plan.groups and not plan.subgroups:
        raise InvalidPlan("it has no groups")
    for switch in plan.fabric.switches:
        if switch.name not in plan.routes:
            raise InvalidPlan(f"it has no routes for {switch.name!a}")
    links = {ends for link in plan.fabric.links for ends in ((link.a, link.b), (link.b, link.a))}
    for group in plan.groups:
        paths = (*group.everyone.paths, *group.leaders.paths)
        if not group.everyone.paths or not all(path and links.issuperset(pairwise(path)) for path in paths):
            raise InvalidPlan(f"the ring of group {group.name!a} is missing, or does not follow the links")


def _refuse_foreign(root: Path) -> None:
    present = [name for name in _OWN_NAMES if os.path.lexists(root / name)]
    if present and not ((root / "plan.json").is_file() and b'"fabric"' in (root / "plan.json").read_bytes()):
        raise InputError(f"{root / present[0]} exists and is not epicc's output: choose another directory")


def _swap(root: Path, scratch: Path) -> None:
    moves = [(root / name, scratch / name) for name in _OWN_NAMES if os.path.lexists(root / name)]
    moves += [
        (scratch / "new" / name, root / name) for name in reversed(_OWN_NAMES) if (scratch / "new" / name).exists()
    ]
    with _uninterrupted():
        for done, (source, destination) in enumerate(moves):
            try:
                source.rename(destination)
            except OSError:
                for original, moved in reversed(moves[:done]):
                    moved.rename(original)
                raise


@contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
