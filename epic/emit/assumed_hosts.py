"""The hosts that a plan's predictions and its simulation assume, in words."""

from __future__ import annotations

from epic.ir.fabric import Fabric
from epic.support.phrases import some


def assumed_hosts(fabric: Fabric) -> list[str]:
    """A sentence for each kind of host."""
    stated = {host for each in fabric.cpus for host in each.hosts}
    sentences = [f"As stated for {some(each.hosts)}: {each.cpu}." for each in fabric.cpus]
    if len(stated) < len(fabric.servers):
        sentences.append(f"Assumed of {'other ' if stated else ''}hosts, by default: {fabric.default_cpu}.")
    return sentences
