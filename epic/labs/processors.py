"""A switch's processor on the real clock, to which groups come and go."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from epic.ir.processor import NodeConfig, ProcessorConfig
from epic.labs.library import library
from epic.support.errors import ToolError
from epic.support.headers import CData


class Processors:
    def __init__(self, link: Callable[[CData], None], unlink: Callable[[CData], None], min_timeout_ns: int) -> None:
        """The two functions put an `epic_processor` to work, and take it away again."""
        self._link, self._unlink, self._min_timeout_ns = link, unlink, min_timeout_ns
        self._attached: dict[int, tuple[CData, CData]] = {}

    @classmethod
    def behind(cls, first: CData) -> Processors:
        """`first` is an idle `epic_processor`, through which a driver reaches the others."""
        return cls(partial(library().c.processor_attach, first), partial(library().c.processor_detach, first), 0)

    def attach(self, key: int, config: ProcessorConfig) -> None:
        lab, struct = library().c, library().new("processor_config", config)
        timeout = lab.port_retransmit_ns(config.longest_timeout_ns, self._min_timeout_ns)
        processor = lab.processor_create(struct, timeout)
        if not processor:
            raise ToolError("there is not enough memory for a switch's processor")
        self._attached[key] = processor, struct
        self._link(processor)

    def detach(self, key: int) -> None:
        processor, _ = self._attached.pop(key)
        self._unlink(processor)
        library().c.processor_destroy(processor)

    def packets(self, key: int) -> int:
        return int(library().c.processor_packets(self._attached[key][0]))


class ProcessorNode(Processors):
    """On an interface: the one that is named, or for a reducer the one that has its address."""

    def __init__(self, config: NodeConfig, interface: str, min_timeout_ns: int, gso_batches: bool = True) -> None:
        lab = library()
        self._config, error = lab.new("node_config", config), lab.ffi.new("char[512]")
        timeout = lab.c.port_retransmit_ns(config.processor.longest_timeout_ns, min_timeout_ns)
        self._node = node = lab.c.node_open(self._config, timeout, interface.encode(), error, len(error))
        if not node:
            raise ToolError(lab.text(error))
        if not gso_batches:
            lab.c.node_avoid_gso_batches(node)
        super().__init__(partial(lab.c.node_attach, node), partial(lab.c.node_detach, node), min_timeout_ns)

    def work_until(self, control: int) -> None:
        library().c.node_serve(self._node, control)
