"""The labs' own C: the simulator, and the loops that forward frames in Mininet."""

from __future__ import annotations

import ctypes
from functools import cache
from pathlib import Path

from epic.runtime.binding import POINTER, declare, library_path
from epic.softswitch.switch import NATIVE as SWITCH_NATIVE
from epic.support import native

NATIVE = Path(__file__).parent / "native"
_U32, _U64 = ctypes.c_uint32, ctypes.c_uint64


@cache
def library() -> ctypes.CDLL:
    includes, runtime = [NATIVE, SWITCH_NATIVE, *native.RUNTIME, native.PROCESSOR], library_path()

    def build(output: Path) -> None:
        native.link_library(output / "liblab.so", [*native.c_sources([NATIVE, native.PROCESSOR]), runtime], includes)

    directory = native.cached("lab", [str(runtime), *native.toolchain_inputs(includes)], build)
    lab = ctypes.CDLL(str(directory / "liblab.so"), use_errno=True)
    declare(lab.sim_create, POINTER, POINTER, _U32, ctypes.c_char_p)
    declare(lab.sim_destroy, None, POINTER)
    declare(lab.sim_set_switch, None, POINTER, _U32, POINTER)
    declare(lab.sim_clear_switch, None, POINTER)
    declare(lab.sim_connect, ctypes.c_bool, POINTER, POINTER)
    declare(lab.sim_add_rank, POINTER, POINTER, _U32, POINTER, _U32, POINTER)
    declare(lab.sim_add_processor, ctypes.c_bool, POINTER, _U32, _U32, POINTER)
    declare(lab.sim_processor, POINTER, POINTER, _U32)
    declare(lab.sim_listen, ctypes.c_bool, POINTER, ctypes.c_int, POINTER)
    declare(lab.sim_serve, None, POINTER, ctypes.c_int)
    declare(lab.processor_create, POINTER, POINTER, _U64)
    declare(lab.processor_packets, _U64, POINTER)
    declare(lab.processor_destroy, None, POINTER)
    declare(lab.processor_attach, None, POINTER, POINTER)
    declare(lab.processor_detach, None, POINTER, POINTER)
    declare(lab.port_retransmit_ns, _U64, _U64, _U64)
    declare(lab.serve_processor, None, POINTER, POINTER, ctypes.c_int)
    declare(lab.sim_enqueue, None, POINTER, POINTER, POINTER)
    declare(lab.sim_run, ctypes.c_int, POINTER, _U64)
    declare(lab.sim_is_idle, ctypes.c_bool, POINTER)
    declare(lab.sim_rank_error, ctypes.c_char_p, POINTER)
    declare(lab.sim_rank_counters, POINTER, POINTER)
    declare(lab.sim_queues, POINTER, POINTER)
    declare(lab.sim_set_loss, None, POINTER, _U32, _U32, ctypes.c_double)
    declare(lab.sim_script_receive, None, POINTER, _U32, ctypes.c_char_p, ctypes.c_size_t)
    declare(lab.sim_script_expire, ctypes.c_bool, POINTER, _U32, _U32)
    declare(lab.sim_script_transmit, ctypes.c_size_t, POINTER, _U32, POINTER)
    declare(lab.sim_script_hand_over, None, POINTER, _U32, _U32, ctypes.c_char_p, ctypes.c_size_t)
    declare(lab.ports_open, POINTER, POINTER, _U32, _U32, _U32, ctypes.c_bool)
    declare(lab.serve_switch, None, POINTER, POINTER, ctypes.c_int)
    declare(lab.serve_wires, None, POINTER, POINTER, POINTER, ctypes.c_char_p)
    return lab
