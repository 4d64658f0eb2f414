"""Random fabrics, groups, types, operators and lengths, against NumPy."""

import random
from dataclasses import replace

import numpy as np
import pytest

from epic.emit.bundle import Bundle
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.labs.settings import Faults
from epic.labs.workload.floats import from_real
from epic.labs.workload.jobs import random_inputs
from epic.runtime.arrays import numpy_type
from tests.support.common import compile_text, run_right

RANKS = (1, 2, 3, 5, 8, 33, 65)
HARD_FLOATS = [-0.0, 0.0, 1e-45, -6e-8, 1e-30, 1e30, -1e30, 60000, np.inf, -np.inf, np.nan]


def random_fabric(generator, ranks):
    def kind():
        return generator.choice(["bmv2", "bmv2", "engine", "plain"])

    def wire():
        return f"{{ rate = {generator.choice([25, 100, 400])}Gbps, mtu = {generator.choice([1500, 9000, 9000])} }}"

    switches = generator.randint(1, 6)
    lines = [f"switch s{index} : {kind()}" for index in range(switches)] + [f"host h[{ranks}]"]
    for index in range(1, switches):
        lines += (f"link s{index} -- s{other} {wire()}" for other in {generator.randrange(index) for _ in range(2)})
    lines += (f"link h[{host}] -- s{generator.randrange(switches)} {wire()}" for host in range(ranks))
    return "fabric f {\n" + "\n".join(lines) + "\n}\n"


def random_collective(generator, ranks):
    kind, dtype = generator.choice(list(Kind)), generator.choice(list(DType))
    operator = generator.choice([each for each in Operator if not (each.is_bitwise and dtype.is_float)])
    text = f"{kind}({operator})" if kind.reduces else str(kind)
    text += f" of {dtype}[*]" * (kind is not Kind.BARRIER) + " over g"
    text += f" {kind.root_word} {generator.randrange(ranks)}" * bool(kind.root_word)
    return text + generator.choice(["", "", " { tolerance = 0 }", " { tolerance = 0.5 }", " { tolerance = ring }"])


def hard_inputs(generator, spec, ranks, payload):
    per_packet = payload // spec.dtype.size
    length = generator.choice([0, 1, per_packet - 1, per_packet, per_packet + 1, 3 * per_packet + 7])
    length *= (ranks if spec.kind.splits_input else 1) * (spec.kind is not Kind.BARRIER)
    inputs = random_inputs(spec, (ranks, length), generator.getrandbits(32))
    if spec.dtype.is_float:
        hard = from_real(np.array(HARD_FLOATS), spec.dtype)
    else:
        limits = np.iinfo(numpy_type(spec.dtype))
        hard = np.array([limits.min, limits.max, 0, 1], inputs.dtype)
    for _ in range(generator.choice([0, 5, 50]) * bool(length)):
        inputs[generator.randrange(ranks), generator.randrange(length)] = generator.choice(hard)
    return inputs


def with_any_algorithm(generator, bundle):
    """The compiler's own choices, or any other that it made for some length, or one on the hosts."""
    collectives = []
    for each in bundle.plan.collectives:
        on_hosts = replace(
            each.choices[0],
            algorithm=generator.choice([Algorithm.RING, Algorithm.DOUBLING]),
            lane_bits=0,
            narrow_scales=False,
            error_bound=0,
        )
        forced = replace(generator.choice([*each.choices, on_hosts]), up_to=None)
        collectives.append(replace(each, choices=(forced,)) if generator.random() < 0.5 else each)
    return Bundle(replace(bundle.plan, collectives=tuple(collectives)), bundle.files)


@pytest.mark.parametrize("seed", range(70))
def test_agrees_with_numpy(seed):
    generator, ranks = random.Random(seed), RANKS[seed % len(RANKS)]
    members = ", ".join(f"h[{host}]" for host in generator.sample(range(ranks), ranks))
    text = random_fabric(generator, ranks) + f"group g = {members}\n"
    text += "".join(f"collective c{index} = {random_collective(generator, ranks)}\n" for index in range(8))
    bundle = with_any_algorithm(generator, compile_text(text))
    group = bundle.plan.groups[0]
    payload = group.trees[0].payload if group.trees else group.everyone.payload
    inputs = {each.spec.name: hard_inputs(generator, each.spec, ranks, payload) for each in bundle.plan.collectives}
    run_right(bundle, inputs, faults=Faults(*[generator.choice([0, 0.002])] * 3, seed))
