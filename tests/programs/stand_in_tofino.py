"""`epicc`, with the stand-in as its bfrt_grpc. Behind that, the switch `s` of f.epic forwards on eth1, eth2 and eth510.

It makes the file `ticked` once a packet of the generator has found its entry.
"""

import threading
import time
from functools import partial
from pathlib import Path

import epic
from epic.cli.main import main
from epic.ir.entries import SwitchEntries
from epic.labs.library import library
from epic.labs.mininet.network import open_ports
from epic.labs.switches import build_programs
from epic.labs.turns import Turns
from epic.softswitch.switch import EmbeddedSwitch
from tests.support.tofino_chip import as_bfrt_grpc, board_with_chip


def generator_hits():
    with board.lock:
        entries = (board.chip.entries("lookup.endpoints", *row).tables[0] for row in board.rows("lookup.endpoints"))
        return switch.hits(SwitchEntries(tables=[each for each in entries if each.action == "from_generator"]))


def watch():
    while not generator_hits():
        time.sleep(0.05)
    Path("ticked").touch()


bundle = epic.compile("f.epic")
switch = EmbeddedSwitch(build_programs(bundle)["s"])
board = board_with_chip(bundle, "s", switch)
serve = partial(library().c.serve_switch, open_ports([1, 2, 510], 9000), switch.handle)
board.chip.between_packets = Turns("the switch", serve).call
as_bfrt_grpc(board)
threading.Thread(target=watch, daemon=True).start()
main()
