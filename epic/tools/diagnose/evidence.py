"""Reading a directory of evidence, and the diagnosis from end to end."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from epic.control.telemetry import records
from epic.control.telemetry.samples import SAMPLES_FILE, SAMPLES_VERSION, CounterSamples
from epic.support.errors import InputError
from epic.support.files import read_text
from epic.support.garbage import uncollected
from epic.support.phrases import counted, name_ranks, printable, they
from epic.support.stored import MAX_FILE_BYTES, parse_versioned
from epic.tools.diagnose.dumps import PICKLE_START, Dump, read_dump, split_name
from epic.tools.diagnose.findings import Diagnosis, Finding, Verdict
from epic.tools.diagnose.flight import Flight
from epic.tools.diagnose.hangs import find_hangs
from epic.tools.diagnose.job import Communicator, RankLog, assemble, read_log
from epic.tools.diagnose.links import Links, check_samples
from epic.tools.diagnose.moves import present_logs
from epic.tools.diagnose.slowness import find_slowness

_JSON_STARTS = (b"{", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Thresholds:
    patience: float = 5.0
    """Seconds for which a call may stand still before it is a hang."""
    slowdown: float = 1.5
    """The factor by which a rank or a link must stretch the job's steps to be slow."""


@dataclass
class Evidence:
    communicators: list[Communicator] = field(default_factory=list)
    counter_samples: CounterSamples | None = None
    dumps: dict[int, Dump] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    prefixes: set[str] = field(default_factory=set)
    named: set[int] = field(default_factory=set)
    """The ranks whose files are named as the dumps are, whether or not they can be read."""
    notes: list[str] = field(default_factory=list)


class NoRecords(InputError):
    """Nothing there can be analysed, or not yet."""


@uncollected()
def read_evidence(path: Path) -> Evidence:
    """Of a directory, or of one file. A file that cannot be used becomes a problem, and the rest are still read."""
    try:
        paths = [path] if path.is_file() else sorted(each for each in path.iterdir() if not each.name.startswith("."))
    except FileNotFoundError:
        raise NoRecords(f"there is no directory {path}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    evidence, logs = Evidence(), list[RankLog]()
    for each in paths:
        try:
            _read_file(each, evidence, logs)
        except InputError as error:
            evidence.problems.append(str(error) if each.name in str(error) else f"{each.name} {error}")
        except OSError as error:
            evidence.problems.append(f"{each.name} cannot be read: {error.strerror}")
    evidence.named = {name[1] for name in map(split_name, paths) if name and name[0] in evidence.prefixes}
    evidence.communicators = assemble(present_logs(logs, evidence.notes), evidence.problems, evidence.counter_samples)
    if not evidence.communicators and not evidence.dumps:
        reasons = "".join(f"\n  {printable(each)}" for each in evidence.notes + evidence.problems[:_PROBLEMS_SHOWN])
        raise NoRecords(f"{path} holds no probe records and no Flight Recorder dumps{reasons}")
    return evidence


def _read_file(path: Path, evidence: Evidence, logs: list[RankLog]) -> None:
    if not path.is_file():
        raise InputError("is not a file" + ": give one job's directory at a time" * path.is_dir())
    if path.name == SAMPLES_FILE:
        text = read_text(path, MAX_FILE_BYTES)
        evidence.counter_samples = check_samples(parse_versioned(text, CounterSamples, SAMPLES_VERSION, path.name))
        return
    with path.open("rb", buffering=0) as file:
        start = file.read(64)
    if not start:
        raise InputError("is empty")
    if start.startswith(records.MAGIC) or path.suffix == records.SUFFIX:
        logs.append(read_log(path))
    elif start.lstrip().startswith((PICKLE_START, *_JSON_STARTS)):
        rank, dump = read_dump(path, start.startswith(PICKLE_START))
        evidence.prefixes.add((split_name(path) or ("",))[0])
        if evidence.dumps.setdefault(rank, dump) is not dump:
            raise InputError(f"is a second dump of rank {rank}")
    else:
        raise InputError("is neither a probe's records nor a Flight Recorder dump")


@uncollected()
def diagnose(evidence: Evidence, thresholds: Thresholds | None = None) -> Diagnosis:
    if not evidence.communicators:
        return _from_dumps(evidence)
    thresholds, communicators = thresholds or Thresholds(), evidence.communicators
    ranks = {
        address: rank for each in communicators for address, rank in zip(each.addresses, each.members, strict=True)
    }
    links = Links(evidence.counter_samples or CounterSamples(hosts={}, hops=[], samples=[]), ranks)
    hangs = find_hangs(communicators, links, thresholds.patience)
    slow, notes = find_slowness(communicators, links, thresholds.slowdown, is_hung=bool(hangs))
    findings = [*hangs, *slow] or _unless_unknown({rank for each in communicators for rank in each.unrecorded})
    decided = [each for each in findings if each.verdict is not Verdict.UNDECIDED]
    calls = sum(max(log.latest for log in each.logs) for each in communicators)
    sources = "with the switches' counters" if evidence.counter_samples else "without the switches' counters"
    scope = f"read {counted(len(ranks), 'rank')}, {counted(len(communicators), 'communicator')} and "
    problems = evidence.problems + ["the Flight Recorder dumps are left out beside probe records"] * bool(
        evidence.dumps
    )
    return Diagnosis(
        tuple(hangs + [each for each in decided if each not in hangs] if decided else findings),
        f"{scope}{counted(calls, 'call')}, {sources}",
        (*evidence.notes, *_notes(communicators), *notes),
        tuple(problems),
    )


def _unless_unknown(unread: set[int]) -> list[Finding]:
    """A job is not called healthy on part of its records."""
    line = f"the records that were read show no fault, but those of {name_ranks(unread)} are missing"
    return [Finding(Verdict.UNDECIDED, (), (line,))] if unread else []


def _notes(communicators: list[Communicator]) -> Iterator[str]:
    for each in communicators:
        if any(log.header.flags & records.LEFT_SWITCHES for log in each.logs):
            yield f"{each.name} gave up on its switches after a stall, and runs on the hosts"


def _from_dumps(evidence: Evidence) -> Diagnosis:
    flight = Flight(evidence.dumps)
    missing = {*flight.everyone, *evidence.named} - evidence.dumps.keys()
    problems = evidence.problems + [f"there is no dump of {name_ranks(missing)}"] * bool(missing)
    if flight.former:
        left_out = they(flight.former, "is", "are")
        problems.append(f"{left_out} left out: the default group was made again, and no dump shows them in the new one")
    scope = (
        f"read the Flight Recorder dumps of {counted(len(evidence.dumps), 'rank')}, which show hangs but not slowness"
    )
    return Diagnosis(tuple(flight.findings() or _unless_unknown(missing)), scope, problems=tuple(problems))
