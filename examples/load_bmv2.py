"""Loads a switch's program and entries into simple_switch_grpc, with p4runtime-shell. See docs/how-to/deploy.md."""

import argparse
import json
from pathlib import Path

import grpc
import p4runtime_sh.shell as p4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("address", help="of the switch's gRPC server")
parser.add_argument("p4info", help="from p4c")
parser.add_argument("program", help="the JSON from p4c")
parser.add_argument("entries", type=Path, help="the bundle's switch/NAME.entries.json")
arguments = parser.parse_args()
entries = json.loads(arguments.entries.read_text())

with grpc.insecure_channel(arguments.address) as channel:
    grpc.channel_ready_future(channel).result(timeout=60)  # The switch may still be starting.
p4.setup(0, arguments.address, config=p4.FwdPipeConfig(arguments.p4info, arguments.program), verbose=False)
try:
    for entry in entries["tables"]:
        row = p4.TableEntry(entry["table"])(action=entry["action"])
        for key, value in entry["match"].items():
            row.match[key] = str(value)
        for name, value in entry["parameters"].items():
            row.action[name] = str(value)
        row.priority = entry.get("priority", 0)
        row.insert()
    for group in entries["multicast"]:
        row = p4.MulticastGroupEntry(group["id"])
        for replica in group["replicas"]:
            row.add(replica["port"], replica["instance"])
        row.insert()
finally:
    p4.teardown()
