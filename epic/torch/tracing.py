"""Keeps torch.compile out of the backend, as it stays out of those that are written in C++."""

from __future__ import annotations

from types import FunctionType
from typing import TypeVar

import torch

T = TypeVar("T", bound=type)


def untraced(cls: T) -> T:
    """As `torch.compiler.disable` on each method, which would take a second to import and slow every call."""
    frames = torch._C._dynamo.eval_frame
    with_all_that_it_calls = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for member in vars(cls).values():
        function = member.fget if isinstance(member, property) else member
        if isinstance(function, FunctionType):
            frames.set_code_exec_strategy(function.__code__, with_all_that_it_calls)  # When C++ calls it.
            vars(function)["_torchdynamo_disable"] = True  # When traced code does.
    return cls
