"""JSON of objects that several threads share."""

from __future__ import annotations

import os
import threading

import msgspec

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def encode_json(value: object) -> bytes:
    # msgspec asks each dataclass for its __dict__, and Python 3.11 corrupts memory if two threads do so at once.
    with _lock:
        return msgspec.json.encode(value)
