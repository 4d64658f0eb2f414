"""Our P4Runtime client against BMv2's server."""

import subprocess

import pytest

from epic.ir.entries import MulticastGroup, Replica, SwitchEntries, TableEntry
from epic.labs.mininet.bmv2 import Bmv2Switch, compile_programs
from epic.labs.mininet.isolation import isolated
from epic.support.errors import EpicError
from tests.support.common import compile_text, need


def on_a_switch(compiled, calls):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    switch, answers = Bmv2Switch("switch0", [], compiled, SwitchEntries()), []
    for method, argument in calls:
        try:
            answers.append(getattr(switch, method)(argument))
        except EpicError as error:
            answers.append(str(error))
    return answers


@pytest.fixture
def answers():
    need(modules=["p4runtime_sh"], root=True)
    bundle = compile_text("group g = 2 ranks\ncollective c = barrier over g")
    return lambda *calls: isolated(on_a_switch, compile_programs(bundle)["switch0"], calls)


def hops(numbers):
    return SwitchEntries(tables=[TableEntry("next_hops", {"next_hop": n}, "forward", {"port": 0}) for n in numbers])


def route(prefix):
    spread = {"first_hop": 1, "hops": 1, "salt": 1}
    return SwitchEntries(tables=[TableEntry("routes", {"destination": prefix}, "spread", spread)])


def test_a_refused_entry_is_named_and_takes_the_others_back(answers):
    others = [number for number in range(2500) if number != 1500]
    first, refused, retried, again = answers(
        *(("install", hops(numbers)) for numbers in ([1500], range(2500), others, [1500]))
    )
    assert first is None and retried is None
    assert refused == again and "{'next_hop': 1500} of 'next_hops': ALREADY_EXISTS" in refused


def test_removing_twice_does_no_harm(answers):
    entries = SwitchEntries(tables=hops(range(1200)).tables, multicast=[MulticastGroup(1, [Replica(1, 1)])])
    assert answers(*((method, entries) for method in ("install", "remove", "remove", "install"))) == [None] * 4


def test_prefixes_of_every_length(answers):
    prefixes = ["0.0.0.0/0", "0.0.0.0/1", "10.0.0.0/8", "10.0.0.1/32"]
    *fresh, default, whole = answers(*(("install", route(each)) for each in (*prefixes, "0.0.0.0/0", "10.0.0.1")))
    assert fresh == [None] * 4 and "ALREADY_EXISTS" in default and "ALREADY_EXISTS" in whole


def test_an_exact_key_takes_no_prefix(answers):
    match = {"port": 1, "source": "10.0.0.0/24", "destination": "10.0.0.1", "qp": 1}
    (answer,) = answers(("install", SwitchEntries(tables=[TableEntry("endpoints", match, "NoAction", {})])))
    assert answer == "the exact key 'source' of 'endpoints' cannot match 10.0.0.0/24"


def test_more_multicast_than_bmv2_holds_by_default(answers):
    if b"--max-mc-groups" not in subprocess.run(["simple_switch_grpc", "--help"], capture_output=True).stdout:
        pytest.skip("this BMv2 has fixed limits on multicast")
    groups = [MulticastGroup(number, [Replica(1, number), Replica(510, number | 0x8000)]) for number in range(1, 8192)]
    assert answers(("install", SwitchEntries(multicast=groups))) == [None]


def test_counters_read_as_on_the_embedded_switch(answers):
    wanted = {"port_sent": [0, 511, 512], "absent": [0]}
    assert answers(("counts", wanted)) == [{"port_sent": {0: 0, 511: 0, 512: 0}}]


def test_a_proxy_in_the_environment_is_not_used(answers, monkeypatch):
    monkeypatch.setenv("grpc_proxy", "http://127.0.0.1:1")  # In the lab's own namespace, where nothing listens.
    monkeypatch.setenv("no_grpc_proxy", "none.invalid")
    assert answers(("install", hops([1]))) == [None]
