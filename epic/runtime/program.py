"""The C program for which `epicc join` holds a place, at the far end of a socket. See libepic/comm/joiner.h."""

from __future__ import annotations

import queue
import threading
from contextlib import suppress
from ipaddress import IPv4Address
from typing import BinaryIO

from epic.control.client.carrier import Standing, tallied
from epic.control.messages import Calls
from epic.ir.host import GroupConfig
from epic.runtime.image import group_image, order_image
from epic.support.errors import ToolError

_ANSWER_SECONDS = 60


class Program:
    def __init__(self, reports: BinaryIO, orders: BinaryIO) -> None:
        self._reports, self._orders = reports, orders
        self._standings: dict[int, Standing] = {}
        self._calls: dict[tuple[str, ...], Calls] = {}
        self._answers: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
        self._has_closed, self._asking = False, threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def send(self, image: bytes) -> None:
        with suppress(BrokenPipeError, ConnectionResetError):  # The reader finds that it has closed.
            self._orders.write(image)
            self._orders.flush()

    def wait_until_closed(self) -> None:
        self._reader.join()

    def reserve(self, address: str, ranks: int, paths: int) -> dict[int, int]:
        numbers = self._ask(order_image(f"reserve {int(IPv4Address(address))} {ranks} {paths}")).split()
        return {index: int(qpn) for index, qpn in enumerate(numbers) if int(qpn)}

    def release(self, address: str, pairs: dict[int, int]) -> None:
        self._ask(order_image(f"release {int(IPv4Address(address))} {pairs[0]}"))

    def standing(self, part: int) -> Standing:
        return self._standings.get(part, Standing())

    def calls(self) -> tuple[Calls, ...]:
        return tuple(self._calls.values())

    def offer(self, part: int, config: GroupConfig, takes_turns: bool) -> None:
        self._ask(order_image(f"offer {part}") + group_image(config, 0))

    def _ask(self, order: bytes) -> str:
        """A program that has closed the group wants nothing more, and that is no error."""
        with self._asking:
            if self._has_closed:
                return ""
            self.send(order)
            try:
                word, rest = self._answers.get(timeout=_ANSWER_SECONDS)
            except queue.Empty:
                self._has_closed = True  # A late answer would be taken for that to the next order.
                raise ToolError(f"the program has not answered for {_ANSWER_SECONDS} s") from None
        if word == "error":
            raise ToolError(rest)
        return rest

    def _read(self) -> None:
        with suppress(ConnectionResetError):
            while byte := self._reports.read(1):
                if byte == b"\0":  # All that the first release's library says: the group has given up its switches.
                    self._standings[0] = Standing(failed=1)
                elif (line := byte + self._reports.readline()).endswith(b"\n"):
                    self._note(*line.decode(errors="replace").rstrip().partition(" ")[::2])
        self._has_closed = True
        self._answers.put(("done", ""))

    def _note(self, word: str, rest: str) -> None:
        if word == "part":
            part, generation, failed, retransmissions = map(int, rest.split()[:4])
            self._standings[part] = Standing(generation, failed, retransmissions)
        elif word == "calls":
            kind, dtype, count, size, why = f"{rest} ".split(" ", 4)
            with suppress(IndexError):  # A later library may have more types.
                self._calls[kind, dtype, why] = tallied(int(kind), int(dtype), int(count), int(size), why.rstrip())
        elif word in ("pairs", "done", "error"):
            self._answers.put((word, rest))
