"""Guests and ranks on the software transport, as one group on the embedded switch."""

import os
import signal
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from epic.emit.bundle import Bundle
from epic.ir.host import NEVER, Options
from epic.ir.topology import Topology
from epic.labs.mininet.emulation import Emulation
from epic.labs.mininet.processes import START_SECONDS, Remote
from epic.labs.workload.jobs import make_jobs
from epic.labs.workload.oracle import count_wrong
from epic.lower.nic_numbers import with_nic_numbers
from epic.runtime.arrays import address_of
from epic.runtime.comm import Comm
from epic.support.errors import CollectiveError
from tests.support.verbs.guest import PATIENCE_SECONDS, Guest

SOFT_RANK = 1
# Without falling back, which would hide a switch that does not work.
SOFT_OPTIONS = Options(timeout_ns=120 * 10**9, fallback_ns=NEVER)
GUEST_OPTIONS = replace(SOFT_OPTIONS, min_retransmit_ns=10**9)


@dataclass
class Round:
    """Each collective once."""

    faults: dict
    """By collective: the ranks' errors, or else the number of wrong elements."""
    seconds: float
    counters: dict
    """By rank, since it opened."""


class _SoftRank:
    def __init__(self, config, options):
        self._comm = Comm(config, SOFT_RANK, options)

    def execute(self, job):
        output = np.zeros(job.output_shape[1], job.inputs.dtype)
        try:
            self._comm.execute(job.call, address_of(job.inputs[SOFT_RANK]), address_of(output))
        except CollectiveError as error:
            return str(error), b""
        return "", output.tobytes()

    def counters(self):
        return self._comm.counters()


class Cluster:
    """Make one only under `isolated`."""

    def __init__(self, image, plan, settings, tell_switch=True):
        topology, (group,) = Topology(plan.fabric), plan.groups
        hosts = {rank: host for rank, host in enumerate(group.hosts) if rank != SOFT_RANK}
        self.guests = {rank: Guest(*image, plan, topology, host) for rank, host in hosts.items()}
        tables = {guest.host: guest.queue_pairs() for guest in self.guests.values()}
        self.plan, self.group, self.config = with_nic_numbers(plan, group, topology, tables)
        self._emulation = Emulation(Bundle.from_plan(self.plan if tell_switch else plan), settings)
        for guest in self.guests.values():
            guest.take_place_in(self._emulation.network)

    def open(self, **changes):
        for rank, guest in self.guests.items():
            error = guest.open(self.config, rank, replace(GUEST_OPTIONS, **changes))
            assert not error, error
        node = self._emulation.network.pid(self.group.hosts[SOFT_RANK])
        make = partial(_SoftRank, self.config, replace(SOFT_OPTIONS, **changes))
        self._soft = Remote.fork("the software rank", node, make)
        self._emulation.gather([self._soft], START_SECONDS)

    def run(self, seed, lateness=0, judged_by=None):
        """`judged_by` is the plan whose error bounds apply, if not the one that was asked for."""
        faults, started = {}, time.monotonic()
        judged_by = judged_by or self.plan
        for job, judged in zip(make_jobs(self.plan, {}, seed), make_jobs(judged_by, {}, seed), strict=True):
            results = self._execute(job, 0 if faults else lateness)
            errors = {rank: error for rank, (error, _) in results.items() if error}
            rows = b"".join(results[rank][1] for rank in sorted(results))
            outputs = np.frombuffer(rows, job.inputs.dtype)
            faults[job.spec.name] = errors or count_wrong(judged_by, judged, outputs.reshape(job.output_shape))
        seconds = time.monotonic() - started
        self._soft.ask(_SoftRank.counters)
        counters = {rank: guest.counters() for rank, guest in self.guests.items()}
        return Round(faults, seconds, counters | {SOFT_RANK: self._soft.reply()})

    def _execute(self, job, lateness):
        # A late rank is first silent, so that no mode's peers get an ACK from it, and then idle.
        if lateness:
            os.kill(self._soft.pid, signal.SIGSTOP)
        for rank, guest in self.guests.items():
            guest.start(job, rank)
        if lateness:
            time.sleep(lateness / 2)
            os.kill(self._soft.pid, signal.SIGCONT)
            time.sleep(lateness / 2)
        self._soft.ask(_SoftRank.execute, job)
        (soft,) = self._emulation.gather([self._soft], PATIENCE_SECONDS)
        return {rank: guest.finish() for rank, guest in self.guests.items()} | {SOFT_RANK: soft}

    def cut(self, switch, neighbour):
        network = self._emulation.network
        network.configure(switch, "ip", [f"link set eth{network.topology.port(switch, neighbour).number} down"])

    def close(self):
        for guest in self.guests.values():
            guest.close()
