"""A switch's processor on the real clock, to which groups come and go."""

from __future__ import annotations

from epic.ir.processor import IDLE, NodeConfig, ProcessorConfig
from epic.labs.library import library
from epic.support.errors import ToolError
from epic.support.headers import CData


class Processors:
    def __init__(self, first: CData, min_timeout_ns: int) -> None:
        """`first` is an idle `epic_processor`, through which drivers reach the others."""
        self.first, self._min_timeout_ns = first, min_timeout_ns
        self._attached: dict[int, tuple[CData, CData]] = {}

    def attach(self, key: int, config: ProcessorConfig) -> None:
        lab, struct = library().c, library().new("processor_config", config)
        timeout = lab.port_retransmit_ns(config.longest_timeout_ns, self._min_timeout_ns)
        processor = lab.processor_create(struct, timeout)
        if not processor or not self.first:
            raise ToolError("there is not enough memory for a switch's processor")
        self._attached[key] = processor, struct
        lab.processor_attach(self.first, processor)

    def detach(self, key: int) -> None:
        processor, _ = self._attached.pop(key)
        library().c.processor_detach(self.first, processor)
        library().c.processor_destroy(processor)

    def packets(self, key: int) -> int:
        return int(library().c.processor_packets(self._attached[key][0]))


class ProcessorNode(Processors):
    """On an interface: the one that is named, or for a reducer the one that has its address."""

    def __init__(self, config: NodeConfig, interface: str, min_timeout_ns: int, gso_batches: bool = True) -> None:
        lab = library()
        self._idle = lab.new("processor_config", IDLE)
        super().__init__(lab.c.processor_create(self._idle, 0), min_timeout_ns)
        self.attach(0, config.processor)
        self._port, error = lab.ffi.new("roce_port *"), lab.ffi.new("char[512]")
        endpoint = lab.new("roce_endpoint", config.endpoint)
        if not lab.c.node_open(self._port, endpoint, interface.encode(), error, len(error)):
            raise ToolError(lab.text(error))
        self._port.frames.sends_gso_batches &= gso_batches

    def work_until(self, control: int) -> None:
        library().c.node_serve(self._port, self.first, control)
