"""A run that is given step by step, and its form as a pcap file.

Each step is a note, in a frame of the IEEE's experimental EtherType, and then the frame that it concerns, if any. The
first note says what instance the steps are for.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from epic.formats.pcap import read_packets, write_packets
from epic.ir.types import Word
from epic.support.errors import InputError
from epic.support.files import reading

T = TypeVar("T")
_NOTE_HEADER = bytes(12) + b"\x88\xb5"
_MAX_FILE_BYTES = 64 << 20


class Action(Word):
    """In the order of `move_kind` in epic/tools/verify/native/model.h."""

    CALL = "call"
    DELIVER = "deliver"
    RELEASE = "release"
    TIMEOUT = "timeout"
    LOSE = "lose"
    DUPLICATE = "duplicate"
    DELAY = "delay"
    EARLY_TIMEOUT = "early timeout"

    @property
    def is_timeout(self) -> bool:
        return self in (Action.TIMEOUT, Action.EARLY_TIMEOUT)


class _Note(msgspec.Struct, omit_defaults=True):
    action: Action
    node: str
    port: int = 0
    qpn: int = 0


@dataclass(frozen=True)
class Step:
    action: Action
    node: str
    port: int = 0
    """By which the frame arrives."""
    qpn: int = 0
    """Of the connection that times out."""
    frame: bytes = b""
    """For a timeout of an augmented switch, its packet generator's tick."""


def write_trace(path: Path, subject: object, steps: Sequence[Step]) -> None:
    """A step's number is its time in microseconds."""
    packets = [(0.0, _NOTE_HEADER + msgspec.json.encode(subject))]
    for number, step in enumerate(steps, start=1):
        note = _NOTE_HEADER + msgspec.json.encode(_Note(step.action, step.node, step.port, step.qpn))
        packets += ((number / 1e6, frame) for frame in (note, step.frame) if frame)
    write_packets(path, packets)


def read_trace(path: Path, subject: type[T]) -> tuple[T, list[Step]]:
    try:
        with reading(path) as file:
            frames = [frame for _, frame in read_packets(file, _MAX_FILE_BYTES)]
        if not frames or not frames[0].startswith(_NOTE_HEADER):
            raise ValueError("it does not start with a note")
        found = msgspec.json.decode(frames[0][len(_NOTE_HEADER) :], type=subject)
        steps: list[Step] = []
        for frame in frames[1:]:
            if frame.startswith(_NOTE_HEADER):
                note = msgspec.json.decode(frame[len(_NOTE_HEADER) :], type=_Note)
                steps.append(Step(note.action, note.node, note.port, note.qpn))
            elif steps and not steps[-1].frame:
                steps[-1] = replace(steps[-1], frame=frame)
            else:
                raise ValueError("a frame has no note")
        return found, steps
    except (EOFError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a counterexample of 'epicc verify --pcap': {error}") from None
