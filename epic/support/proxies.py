"""Stand-ins for objects whose methods must run elsewhere: under a lock, in another thread or in another process."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Proxy:
    """Hands each call to `forward`, as the method's name and its arguments."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self._forward = forward

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._forward, method)


def through(run: Callable[..., Any], target: T) -> T:
    """The target, with each call of a method made by `run(method, *arguments)`."""
    return cast(T, Proxy(lambda method, *arguments: run(getattr(target, method), *arguments)))
