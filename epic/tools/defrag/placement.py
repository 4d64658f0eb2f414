"""Which job is on which hosts, and the CSV that says so."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from epic.formats.sheets import Row, count, read_sheet, warn_of_gaps, write_sheet
from epic.lang import hostlist
from epic.support.errors import SourceError, suggest
from epic.support.source import Source

_HEADINGS = {
    "job": "job jobname jobid jobs",
    "host": "host hostname hosts node nodename nodes nodelist server machine ip",
    "rings": "rings ring ringcount numrings",
    "stage": "stage pipelinestage",
    "rank": "rank",
}
_MAX_RINGS = 1024


@dataclass(frozen=True)
class Segment:
    """A job, or one stage of a pipelined job."""

    job: str
    hosts: tuple[str, ...]
    """In rank order."""
    rings: int = 1
    stage: int | None = None


def read_placement(path: Path, names: Mapping[str, str]) -> tuple[list[Segment], list[str]]:
    """The segments, and the headings that were not used. `names` maps what a host may be called to the host."""
    rows, unused = read_sheet(path, _HEADINGS, ("job", "host"), "worker")
    folded = {name.casefold(): host for name, host in names.items()}
    users: dict[str, Row] = {}
    members: dict[tuple[str, int | None], list[tuple[int, str]]] = {}
    weights: dict[tuple[str, int | None], tuple[int, Row]] = {}
    from_zero = partial(count, least=0)
    _refuse_doubtful_comments(path, folded)
    _require_one_spelling(rows)
    for row in rows:
        if row.text("job") and "job" not in row:
            raise row.error("job", f"{row.text('job')!r} is no job", "leave out the row if its host is free")
        key = row.text("job"), row.value("stage", from_zero) if "stage" in row else None
        rank = row.value("rank", from_zero) if "rank" in row else 0
        for name in _host_names(row, folded, names):
            host = names.get(name) or folded.get(name.casefold())
            if host is None:
                raise row.error("host", f"the fabric has no host {name!r}", suggest(name, names))
            if host in users:
                first = users[host].fields["host"].span
                message = f"host {name!r} is used twice: job {users[host].text('job')!r} has it in row {first.line}"
                raise row.error("host", message, "give each host to one worker", ((first, "first used here"),))
            users[host] = row
            members.setdefault(key, []).append((rank, host))
        if "rings" in row:
            rings = row.value("rings", partial(count, most=_MAX_RINGS))
            earlier, other = weights.setdefault(key, (rings, row))
            if earlier != rings:
                message = f"job {key[0]!r} has {rings} rings here, but {earlier} in row {other.start.line}"
                raise row.error("rings", message, "give it one number, or a column 'stage' if it is pipelined")
    warn_of_gaps(rows, {"rank": "0"})
    unweighted = {job for job, stage in members if (job, stage) not in weights}
    warn_of_gaps([row for row in rows if row.text("job") in unweighted], {"rings": "1"})
    staged = {job for job, stage in members if stage is not None}
    warn_of_gaps([row for row in rows if row.text("job") in staged], {"stage": "a stage of its own"})
    segments = []
    for key, ranked in members.items():
        hosts = tuple(host for _, host in sorted(ranked, key=lambda each: each[0]))
        segments.append(Segment(key[0], hosts, weights[key][0] if key in weights else 1, key[1]))
    return segments, unused


def _refuse_doubtful_comments(path: Path, hosts: Container[str]) -> None:
    """If '#1,host0' is a job and were skipped, a move could be sent to its host."""
    source = Source.read_pasted(path)
    for number, line in enumerate(source.text.split("\n"), start=1):
        fields = (field.strip(' "').casefold() for field in re.split(r"[,;\t|]", line)[1:])
        if re.match(r"\s*#\w", line) and any(field in hosts for field in fields):
            hint = "put a space after '#' if it is a comment, or quotes around the job's name"
            raise SourceError(source.at(number, 1), f"row {number}: this could be a comment or a worker", hint)


def _require_one_spelling(rows: Sequence[Row]) -> None:
    """A slip in a job's name would silently take that worker out of its ring."""
    first: dict[str, Row] = {}
    for row in rows:
        name = row.text("job")
        other = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), row)
        if other.text("job") != name:
            message = f"job {name!r} is nearly {other.text('job')!r} of row {other.start.line}"
            raise row.error("job", message, "spell them alike if they are one job, or else rename one")


def _host_names(row: Row, hosts: Collection[str], names: Container[str]) -> list[str]:
    if row.text("host").casefold() in hosts:
        return [row.text("host")]
    try:
        return hostlist.expand(row.text("host"), len(hosts), names)
    except ValueError as error:
        raise row.error("host", f"this is neither a host nor a list of them: {error}") from None


def write_placement(path: Path, segments: Sequence[Segment], spelling: Mapping[str, str]) -> None:
    # With the rank first, a job whose name starts with '#' is not read back as a comment.
    headings = ["rank", "job", "host", "rings"]
    if any(segment.stage is not None for segment in segments):
        headings.append("stage")
    rows = (
        (rank, segment.job, spelling.get(host, host), segment.rings, segment.stage)[: len(headings)]
        for segment in segments
        for rank, host in enumerate(segment.hosts)
    )
    write_sheet(path, headings, rows)
