"""What agents and the counter poller ask of a switch."""

from __future__ import annotations

from typing import Any, Protocol


class Device(Protocol):
    """A switch (`install`, `remove`, `hits`, `counts`) or its processor (`attach`, `detach`), wherever it runs."""

    def call(self, method: str, *arguments: Any) -> Any: ...
