"""Failures of work that is repeated in the background, and that nobody waits for."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class Complaint:
    """Logs a failure when it begins or changes, and not at each repetition."""

    def __init__(self, log: logging.Logger, consequence: str) -> None:
        self._log, self._consequence, self._latest = log, consequence, ""

    @contextmanager
    def instead_of(self, *kinds: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            if str(error) != self._latest:
                self._log.warning("%s: %s", self._consequence, error)
            self._latest = str(error)
        else:
            self._latest = ""
