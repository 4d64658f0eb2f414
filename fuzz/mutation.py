"""Mutates text by whole tokens and lines. Changing bytes alone seldom gets past a parser."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from itertools import pairwise

from epic.ir.types import DType, Kind, Operator
from epic.targets.registry import target_names

_TOKEN = re.compile(rb"\s+|(?:u?int|b?float|bmv)\d+|[A-Za-z_]+|\d+|&&&|&&|\|\||<<|>>|\+\+|[=!<>]=|.", re.S)
_NUMBERS = (
    *(str(number).encode() for number in (0, 1, 2, 3, 7, 8, 63, 64, 65, 128, 255, 256, 511, 576, 4096, 4097, -1)),
    *(str((1 << bits) + step).encode() for bits in (16, 24, 32, 40, 64) for step in (-1, 0)),
    *(
        b"1e308",
        b"1e999",
        b"1e-320",
        b"0.999999",
        b"0x",
        b"0xFF",
        b"00",
        b"1_",
        b"9" * 5000,
        "٣".encode(),
        "²".encode(),
    ),
)
_ODDITIES = (
    b"",
    b"\n",
    b"\t",
    b"\r",
    b'"',
    b"\\",
    b"\xff",
    b"[" * 2000,
    b"(" * 2000,
    b"null",
    b"[]",
    b"{}",
    b"*a",
    b"&a ",
)
_FAMILIES = (
    *(" ".join(words) for words in (DType, Kind, Operator, target_names())),
    "bps kbps Mbps Gbps Tbps",
    "ns us ms s",
    "B KiB MiB GiB Ki Mi Gi",
    "+ - * / % & | ^ << >> ++ == != < > <= >= && ||",
    "in out inout",
)


class Mutator:
    def __init__(self, seeds: Sequence[bytes]) -> None:
        text = b"\n".join(seeds)
        tokens = [token for token in _TOKEN.findall(text) if not token.isspace()]
        self._seeds, self._lines, self._tokens = seeds, text.splitlines(keepends=True), sorted(set(tokens))
        # Tokens that follow the same one can often stand in for each other.
        followers: dict[bytes, set[bytes]] = {}
        for before, token in pairwise(tokens):
            followers.setdefault(before, set()).add(token)
        self._families = [sorted(each) for each in followers.values() if len(each) > 1]
        self._families += [each.encode().split() for each in _FAMILIES if set(each.encode().split()) & set(tokens)]

    def mutate(self, data: bytes, seed: int) -> bytes:
        chance = random.Random(seed)
        # A corpus fills up with ways to be refused early, so go back to what is accepted now and then.
        data = chance.choice(self._seeds) if chance.random() < 0.3 else data
        for _ in range(chance.choice((1, 1, 2, 4))):
            data = self._change_line(data, chance) if chance.random() < 0.25 else self._change_token(data, chance)
        return data

    def _change_line(self, data: bytes, chance: random.Random) -> bytes:
        lines = data.splitlines(keepends=True) or [b""]
        at = chance.randrange(len(lines))
        lines[at : at + chance.randrange(2)] = chance.choice(([], [chance.choice(lines)], [chance.choice(self._lines)]))
        return b"".join(lines)

    def _change_token(self, data: bytes, chance: random.Random) -> bytes:
        tokens: list[bytes] = _TOKEN.findall(data) or [b""]
        # Mostly like for like, which more often leaves a text that parses.
        family = chance.choice(self._families)
        places = [index for index, token in enumerate(tokens) if token in family]
        numbers = [index for index, token in enumerate(tokens) if token.isdigit()]
        if numbers and chance.random() < 0.4:
            tokens[chance.choice(numbers)] = chance.choice((chance.choice(_NUMBERS), b"%d" % chance.randrange(9)))
        elif places and chance.random() < 0.8:
            tokens[chance.choice(places)] = chance.choice(family)
        else:
            at = chance.randrange(len(tokens))
            tokens[at : at + chance.randrange(2)] = [chance.choice((*_ODDITIES, *_NUMBERS, *self._tokens))]
        return b"".join(tokens)
