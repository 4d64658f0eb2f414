"""The papers' experiments, as defaults for the options of `epicc simulate`."""

from __future__ import annotations

from typing import NamedTuple

from epic.ir.fabric import Fabric
from epic.lang.fabrics import read_fabric
from epic.lang.syntax import parse
from epic.lang.values import tokens
from epic.support.source import Source
from epic.targets.registry import DEFAULT_TARGET
from epic.tools.simulate.jobs import Job
from epic.tools.simulate.mixes import GPT3_175B, LLAMA_65B


class Preset(NamedTuple):
    clos: str
    options: dict[str, str]
    jobs: tuple[Job, ...] = ()
    """In place of generated ones."""
    job_count: int = 200
    load: float = 0.9

    def fabric(self, target: str = DEFAULT_TARGET) -> Fabric:
        return fabric_of(f"= {self.clos}", target)


def fabric_of(definition: str, target: str = DEFAULT_TARGET) -> Fabric:
    """From what follows the name in a `fabric` statement."""
    source = Source("--preset", f"fabric preset {definition}")
    return read_fabric(source, tokens(parse(source))[0], target)[0]


PRESETS = {
    "artifact": Preset(
        "clos(pods = 4, leaves = 4, hosts = 8, spines = 4, cores = 16)",
        # 5 MiB holds 8 of these groups, and 8 MiB all of them.
        {"gpus_per_host": "1", "assume": "artifact", "policy": "none,disjoint,spatial", "memory": "5MiB,8MiB"},
        (Job("GPT-3 175B", 0.0, 3, GPT3_175B.on(128)), Job("LLaMA-65B", 0.0, 3, LLAMA_65B.on(128))),
    ),
    "tenants": Preset(
        "clos(pods = 8, leaves = 16, hosts = 16, spines = 16, cores = 128)",
        {"gpus_per_host": "1", "mix": "epic", "memory": "1MiB,2MiB,4MiB,5MiB,8MiB"},
    ),
    "monkeytree": Preset(
        "clos(leaves = 16, hosts = 8, spines = 16) { rate = 400Gbps }",
        {
            "nics_per_host": "8",
            "assume": "monkeytree",
            "policy": "none",
            "routing": "ecmp,colouring",
            "defrag": "off,on",
        },
        job_count=1000,
        load=1.0,
    ),
}
