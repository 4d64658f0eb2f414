"""Other tools' names, made safe to use as ours."""

from __future__ import annotations

import re
import unicodedata

from epic.ir.units import NAME
from epic.lang.hostlist import MAX_WRITTEN_NAME
from epic.support.errors import SourceError, Span

_MAX_NAME = 64
# Words with separators between them. Anything else is more likely a mistake, a path or markup than a name.
_RENAMABLE = re.compile(r"\w(?!.*\.\.)[\w .:/|+@#()-]*")
_LATIN_ACCENTS = re.compile(r"(?<=[A-Za-z])[\u0300-\u036f]+")


def safe_name(name: str, span: Span) -> str:
    if NAME.fullmatch(name):
        return name
    if len(name) > MAX_WRITTEN_NAME:
        raise SourceError(span, f"this name is longer than the limit of {MAX_WRITTEN_NAME} characters", "shorten it")
    plain = unicodedata.normalize("NFC", _LATIN_ACCENTS.sub("", unicodedata.normalize("NFKD", name)))
    if not _RENAMABLE.fullmatch(plain):
        hint = "start with a letter or a digit, and use letters, digits, '_', '-' and '.'"
        raise SourceError(span, f"{name[:80]!r} cannot be the name of a node", hint)
    spelled = re.sub(r"[^\w.-]", "_", "".join(c if c.isascii() else f"u{ord(c):04x}" for c in plain))
    return (f"_{spelled}" if spelled[0].isdigit() else spelled)[:_MAX_NAME]
