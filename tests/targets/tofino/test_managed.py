"""Emulated Tofinos under a manager."""

from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

from epic.control.agents.service import Agents
from epic.control.manager.ledger import Terms
from epic.control.manager.policies import Policy
from epic.control.messages import Share
from epic.emit.entries import tree_entries
from epic.ir.entries import SwitchEntries
from epic.ir.topology import Topology
from epic.labs.local.fabric import LocalFabric
from epic.labs.managed import Managed
from epic.labs.settings import Faults, Settings
from epic.labs.sim import simulator
from epic.labs.switches import start_switches
from epic.support.errors import ToolError
from epic.targets.interface import tree_nodes
from epic.targets.registry import find_target
from epic.targets.tofino import epochs
from epic.targets.tofino.registers import EPOCH_SHIFTS, cells_of, epochs_of
from epic.targets.tofino.tables import entry_counts
from tests.support.common import MIXED_RACKS, across_pipes, compile_text, run_right
from tests.support.tofino_agent import add_in_switches, job_of, serve_manager

RACKS = MIXED_RACKS.format("tofino2", "tofino", "bmv2") + "collective c = allreduce(sum) of int32[640] over g"
LAYOUTS = [
    (across_pipes("tofino", (2, 2, 2, 2), loopback=1, parent_pipe=1), "translated"),
    (across_pipes("tofino", (3, 1)), "translated"),
    (across_pipes("tofino2", (2, 1), parent_pipe=0), "augmented"),
]


def entries_of(bundle):
    (group,) = bundle.plan.groups
    return tree_entries(bundle.plan, Topology(bundle.plan.fabric), group, dict.fromkeys(group.trees[0].modes, 1))


@pytest.mark.parametrize(
    ("text", "mode", "policy"),
    [
        (across_pipes("tofino", (2, 1, 2)), "translated", Policy.TEMPORAL),
        (across_pipes("tofino2", (2, 1)), "augmented", Policy.SPATIAL),
        (RACKS, "translated", Policy.SPATIAL),
    ],
    ids=["pipes", "augmented", "racks"],
)
def test_two_jobs_share_tofinos_and_a_third_takes_a_place_over(text, mode, policy, tmp_path):
    managed = Managed.of(compile_text(text, mode=mode), Terms(policy))
    with ExitStack() as stack:
        settings = Settings(faults=Faults(loss=0.002, duplicate=0.002))
        agents = stack.enter_context(closing(LocalFabric(managed, settings, tmp_path / "f"))).agents
        address = serve_manager(stack, managed, agents)
        with job_of(managed.ranks, address, "long") as long:
            for seed in range(2):
                with job_of(managed.ranks, address, f"short{seed}") as short:
                    for comms in (short, long, short):
                        assert min(add_in_switches(comms, agents, seed).values()) >= 0.3


def test_a_steered_packet_counts_once(monkeypatch):
    bundle = compile_text(across_pipes("tofino2", (2, 2), data="int32[6400]"), mode="augmented")
    switches, entries = start_switches(bundle), entries_of(bundle)["s"]
    monkeypatch.setattr(simulator, "start_switches", lambda _: switches)
    run_right(bundle)
    counted = find_target("tofino2").counted_entries(Topology(bundle.plan.fabric), "s", entries)
    each = {switches["s"].hits(SwitchEntries(tables=[entry])) for entry in counted.tables}
    assert len(counted.tables) == 4 and min(each) >= 100 and max(each) < 1.1 * min(each)


@pytest.mark.parametrize(("text", "mode"), LAYOUTS, ids=range(3))
def test_a_tree_takes_the_entries_and_the_cells_that_are_counted(text, mode, monkeypatch):
    bundle = compile_text(text, mode=mode)
    topology, entries, switches = Topology(bundle.plan.fabric), entries_of(bundle), start_switches(bundle)
    monkeypatch.setattr(simulator, "start_switches", lambda _: switches)
    run_right(bundle, faults=Faults(loss=0.05, seed=1))
    for node in tree_nodes(bundle.plan.groups[0].trees[0]):
        own, switch = entries[node.switch], switches[node.switch]
        assert entry_counts(topology, node) == Counter(entry.table for entry in own.tables)
        cells = cells_of(own)
        for name, shift in EPOCH_SHIFTS.items():
            indices = cells.get(name, ())
            for index in range(max(indices, default=-1) + 20 * bool(indices)):
                held = {cell >> shift & 0xFFFF for cell in switch.read(name, index)} - {0}
                assert held <= (epochs_of(own) if index in indices else set())


def test_the_first_group_that_finds_a_table_full_is_named():
    """A tree across pipes counts for several, so it is long before the switch has its 1,024 trees."""
    bundle = compile_text(across_pipes("tofino", (2, 2, 2, 2), loopback=1), mode="translated")
    plan, topology = bundle.plan, Topology(bundle.plan.fabric)
    room = 4096 // len(entries_of(bundle)["s"].of_table("find_tree.trees"))
    groups = tuple(replace(plan.groups[0], name=f"g{number}") for number in range(room + 1))
    overflows = find_target("tofino").overflows
    assert not list(overflows(replace(plan, groups=groups[:-1]), topology, ["s"]))
    ((name, misfit),) = overflows(replace(plan, groups=groups), topology, ["s"])
    assert (name, misfit.message) == (
        f"g{room}",
        "'s' needs more than the 4096 entries of its table 'find_tree.trees'",
    )


@pytest.mark.parametrize(("chip", "mode"), [("tofino", "translated"), ("tofino2", "augmented")])
def test_an_epoch_that_comes_round_again_finds_no_old_sums(chip, mode, monkeypatch):
    """The same tree, with the same PSNs and cells. Between its runs, it is installed without sending anything."""
    monkeypatch.setattr(epochs, "EPOCHS", 3)
    bundle = compile_text(across_pipes(chip, (2, 1)), mode=mode)
    switches, entries = start_switches(Managed.of(bundle, Terms()).bundle), entries_of(bundle)["s"]
    monkeypatch.setattr(simulator, "start_switches", lambda _: switches)
    agents = Agents(bundle.plan, switches, {})
    for turn in range(10):
        agents.install(Share("s", 1 + turn * 0xFFFF, entries))
        if turn % 3 == 0:
            run_right(bundle, {"c": np.full((3, 640), turn + 1, np.int32)}, timeout=0.01)
        agents.remove(Share("s", 1 + turn * 0xFFFF))


def test_running_trees_keep_their_epochs(monkeypatch):
    monkeypatch.setattr(epochs, "EPOCHS", 2)
    entries = entries_of(compile_text(across_pipes("tofino", (2,)), mode="translated"))["s"]
    fresh = epochs.FreshEpochs(lambda *_: [0])
    first, second = fresh(entries, []), fresh(entries, [])
    assert epochs_of(fresh(entries, [first])) == epochs_of(second) != epochs_of(first)
    with pytest.raises(ToolError, match="hold every epoch"):
        fresh(entries, [first, second])
