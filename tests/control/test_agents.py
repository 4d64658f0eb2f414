"""The agents when a switch misbehaves."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from threading import Event
from unittest.mock import Mock

import pytest

from epic.control.agents import pool
from epic.control.agents.service import Agents, fingerprint
from epic.control.messages import Share
from epic.control.rpc import Security, Unreachable
from epic.ir.entries import MulticastGroup, Replica, SwitchEntries
from epic.ir.fabric import Switch
from epic.ir.processor import IDLE
from epic.support.errors import ToolError
from tests.support.common import compile_text, need

ENTRIES = SwitchEntries(multicast=[MulticastGroup(1, [Replica(1, 1)])])


@pytest.fixture(scope="module")
def plan():
    return compile_text("group g = 2 ranks\ncollective c = barrier over g").plan


class Device:
    def __init__(self, *failing):
        self.failing, self.held = set(failing), 0

    def __getattr__(self, method):
        return lambda *_: self._call(method)

    def _call(self, method):
        if method in self.failing:
            self.failing.remove(method)
            raise ToolError(f"cannot {method}")
        self.held += {"install": 1, "remove": -1}.get(method, 0)
        return 0


def test_a_processor_that_fails_leaves_no_entries(plan):
    switch = Device()
    agents = Agents(plan, {"switch0": switch}, {"switch0": Device("attach")})
    with pytest.raises(ToolError, match="cannot attach"):
        agents.install(Share("switch0", 7, ENTRIES, IDLE))
    assert (switch.held, agents.inventory(None).packets) == (0, {"switch0": {}})


@pytest.mark.parametrize("method", ["hits", "remove"])
def test_a_failed_removal_can_be_repeated(plan, method):
    switch = Device()
    agents = Agents(plan, {"switch0": switch}, {})
    agents.install(Share("switch0", 7, ENTRIES))
    switch.failing.add(method)
    with pytest.raises(ToolError):
        agents.remove(Share("switch0", 7))
    assert agents.inventory(None).packets == {"switch0": {7: 0}}
    agents.remove(Share("switch0", 7))
    assert (switch.held, agents.inventory(None).packets) == (0, {"switch0": {}})


def test_a_change_that_is_lost_as_an_agent_comes_back_is_sent_again(plan, monkeypatch):
    agents = Agents(plan, {"switch0": Device()}, {})
    remote = Mock(wraps=agents, install=Mock(side_effect=Unreachable("down")), health=lambda: agents.health(None))
    monkeypatch.setattr(pool, "RemoteAgents", lambda *_: remote)
    members = pool.AgentPool(["agent"], Security(), fingerprint(plan))
    # Another thread may run while this one logs that the agent serves.
    monkeypatch.setattr(pool._log, "info", lambda *_: members.install(Share("switch0", 7, ENTRIES)))
    for _ in range(2):
        members._look(members._members[0])
    assert agents.inventory(None).packets == {"switch0": {7: 0}}


def test_the_fingerprint_outlives_a_new_field_but_not_a_new_memory(plan):
    @dataclass(frozen=True)
    class Later(Switch):
        colour: str = "grey"

    def with_switch(switch):
        return replace(plan, fabric=replace(plan.fabric, switches=(switch,)))

    (switch,) = plan.fabric.switches
    assert fingerprint(with_switch(Later(**vars(switch)))) == fingerprint(plan)
    assert fingerprint(replace(plan, addresses=dict(reversed(plan.addresses.items())))) == fingerprint(plan)
    assert fingerprint(with_switch(replace(switch, memory=1 << 20))) != fingerprint(plan)
    assert fingerprint(with_switch(replace(switch, loopback=1))) != fingerprint(plan)


@pytest.mark.parametrize(
    ("verdict", "message"),
    [(None, "cannot become the controller"), (6, "obeys another controller"), (0, "install the entries: DEADLINE")],
    ids=["silent", "taken", "stuck"],
)
def test_a_p4runtime_server_that_does_not_serve_us(verdict, message, monkeypatch, tmp_path):
    need(modules=["p4runtime_sh"])
    import grpc
    from p4.v1 import p4runtime_pb2, p4runtime_pb2_grpc

    from epic.control.agents import p4runtime

    class Servicer(p4runtime_pb2_grpc.P4RuntimeServicer):
        def StreamChannel(self, requests, _):
            for _ in requests:
                if verdict is not None:
                    yield p4runtime_pb2.StreamMessageResponse(arbitration={"status": {"code": verdict}})

        def Write(self, *_):
            over.wait()
            return p4runtime_pb2.WriteResponse()

    over, server, address = Event(), grpc.server(ThreadPoolExecutor(2)), f"unix:{tmp_path}/switch"
    p4runtime_pb2_grpc.add_P4RuntimeServicer_to_server(Servicer(), server)
    server.add_insecure_port(address)
    server.start()
    # Only the wait that is meant to run out is short, so that a slow machine does not matter.
    monkeypatch.setattr(p4runtime.P4RuntimeSwitch, "_connect", lambda *_: None)
    monkeypatch.setattr(p4runtime, "_CALL_SECONDS", 0.2 if verdict is None else 60)
    try:
        with pytest.raises(ToolError, match=message):
            switch = p4runtime.P4RuntimeSwitch(address, 1)
            monkeypatch.setattr(p4runtime, "_CALL_SECONDS", 0.2)
            switch.install(ENTRIES)
    finally:
        over.set()
        server.stop(None)
