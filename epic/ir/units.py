"""Names and quantities as text: reading what people write, and printing it back."""

from __future__ import annotations

import re
from fractions import Fraction

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")
"""Safe as a file name, and inside a comment or a string of any language that we emit."""

_QUANTITY = re.compile(r"\s*([-+]?(?:\d[\d_]{0,30}\.?\d{0,30}|\.\d{1,30})(?:e[-+]?\d{1,3})?)\s*([^\s\d]*)\s*", re.I)
_DECIMAL = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_BINARY = {"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40}
_COUNTS = _DECIMAL | _BINARY
_SIZES = _COUNTS | {prefix + "b": scale for prefix, scale in _COUNTS.items()} | {"bytes": 1}
_RATES = {prefix + unit: scale for prefix, scale in _DECIMAL.items() for unit in ("bps", "b/s", "bit", "bit/s")}
_DIVISORS = {"s": 1, "ms": 10**3, "us": 10**6, "\N{GREEK SMALL LETTER MU}s": 10**6, "ns": 10**9, "ps": 10**12}


def _split(text: str, units: dict[str, int], what: str, example: str) -> tuple[Fraction, int]:
    match = _QUANTITY.fullmatch(text)
    if not match or match[2].casefold() not in units:
        raise ValueError(f"'{text}' is not {what}, such as {example}")
    number = Fraction(match[1].replace("_", ""))
    if not 0 <= number < 1e30:
        raise ValueError(f"'{text}' is {'negative' if number < 0 else 'too large'}")
    return number, units[match[2].casefold()]


def _whole(text: str, number: Fraction, scale: int) -> int:
    if (number * scale).denominator != 1:
        raise ValueError(f"'{text}' is not a whole number")
    return int(number * scale)


def parse_count(text: str) -> int:
    return _whole(text, *_split(text, _COUNTS, "a count", "1000 or 256Ki"))


def parse_size(text: str) -> int:
    return _whole(text, *_split(text, _SIZES, "a size in bytes", "1024 or 4MiB"))


def parse_rate(text: str) -> float:
    if re.search(r"B(ps|/[sS])\s*$", text):
        raise ValueError(f"'{text}' could mean bytes or bits a second: give bits, as in 100Gbps")
    number, scale = _split(text, _RATES, "a rate", "100Gbps or 200Mbps")
    if not 1e3 <= number * scale <= 1e15:
        raise ValueError(f"'{text}' is not between 1kbps and 1000Tbps")
    return float(number * scale)


def parse_duration(text: str) -> float:
    number, divisor = _split(text, _DIVISORS, "a duration", "1us or 2.5ms")
    return float(number / divisor)


def parse_fraction(text: str) -> float:
    number, divisor = _split(text, {"": 1, "%": 100}, "a fraction", "0.01, 1e-6 or 1%")
    if number >= divisor:
        raise ValueError(f"'{text}' is not below 1 (for a percentage, write 1%)")
    return float(number / divisor)


def _scaled(value: float, units: tuple[tuple[float, str], ...]) -> str:
    scale, unit = next(((scale, unit) for scale, unit in units if value >= scale), units[-1])
    return f"{value / scale:.4g}{unit}"


def format_size(size: int) -> str:
    return _scaled(size, ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")))


def format_rate(rate: float) -> str:
    return _scaled(rate, ((1e12, "Tbps"), (1e9, "Gbps"), (1e6, "Mbps"), (1e3, "kbps"), (1, "bps")))


def format_duration(seconds: float) -> str:
    return _scaled(seconds, ((1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")))
