"""Seeded workloads. docs/reference/simulate.md says where their figures come from."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from epic.support.errors import InputError
from epic.tools.simulate.jobs import Job, Model

_GPU_FLOPS = 312e12


class Mix(NamedTuple):
    weights: dict[Model, float]
    iterations: tuple[int, int]


class Transformer(NamedTuple):
    layers: int
    hidden: int
    parameters: float
    sequence: int

    def on(self, gpus: int, tp: int = 8) -> Model:
        """By the formulas of EPIC's artifact, with a batch of one sequence for each GPU."""
        compute = 6 * self.sequence * self.parameters / _GPU_FLOPS
        tp_bits = 128 * self.layers * self.hidden * self.sequence * tp
        return Model(gpus, compute, 32 * self.parameters / tp / 8, tp, tp_bits / 8)


GPT3_175B, LLAMA_65B = Transformer(96, 12288, 175e9, 2048), Transformer(80, 8192, 65e9, 4096)


def _sized(model: Model, weight: float, *sizes: int) -> dict[Model, float]:
    return {replace(model, gpus=gpus): weight / len(sizes) for gpus in sizes}


MIXES = {
    "monkeytree": Mix(
        _sized(Model(0, 0.341, 17.18e9, tp=8), 4, 16, 32)
        | _sized(Model(0, 0.743, 17.18e9, tp=8), 4, 16, 32)
        | _sized(Model(0, 0.113, 13e9), 1, 16, 24, 32)
        | _sized(Model(0, 0.215, 26e9), 1, 16, 24, 32)
        | _sized(Model(0, 2.378, 137e9), 1, 16, 24, 32)
        | _sized(Model(0, 5.258, 137e9), 1, 16, 24, 32)
        | _sized(Model(0, 1.539, 8.59e9, tp=8, pp=2, pp_bytes=67e6), 1, 32, 48, 64)
        | _sized(Model(0, 0.946, 4.295e9, tp=8, pp=4, pp_bytes=67e6), 1, 64),
        (100, 1000),
    ),
    "epic": Mix({each.on(gpus): 1 for each in (GPT3_175B, LLAMA_65B) for gpus in (16, 32, 64, 128)}, (3, 10)),
}


def generate(mix: Mix, count: int, load: float, gpus: int, ideal: Callable[[Model], float], seed: int) -> list[Job]:
    """Poisson arrivals that would keep `load` of the GPUs busy, if no job were slowed."""
    weights = {model: weight for model, weight in mix.weights.items() if model.gpus <= gpus}
    if not weights:
        smallest = min(model.gpus for model in mix.weights)
        raise InputError(f"the smallest job of this mix needs {smallest} GPUs, and the fabric has {gpus}")
    per_iteration = sum(weight * model.gpus * ideal(model) for model, weight in weights.items()) / sum(weights.values())
    gap = per_iteration * sum(mix.iterations) / 2 / (load * gpus)
    chance, now, jobs = random.Random(seed), 0.0, []
    for index in range(count):
        (model,) = chance.choices(list(weights), list(weights.values()))
        jobs.append(Job(f"job{index}", now, chance.randint(*mix.iterations), model))
        now += chance.expovariate(1 / gap)
    return jobs


def draw(mix: Mix, gpus: int, tp: int | None, pp: int | None, chance: random.Random) -> Model:
    """One of the mix's models that is most like a job of this size and, if they are known, these degrees."""

    def unlikeness(model: Model) -> tuple[bool, int, float]:
        degrees = (tp not in (None, model.tp)) + (pp not in (None, model.pp))
        return gpus % ((tp or model.tp) * (pp or model.pp)) > 0, degrees, max(gpus / model.gpus, model.gpus / gpus)

    scores = {model: unlikeness(model) for model in mix.weights}
    least = min(scores.values())
    nearest = [model for model, score in scores.items() if score == least]
    (model,) = chance.choices(nearest, [mix.weights[model] for model in nearest])
    if least[0]:
        return replace(model, gpus=gpus, tp=tp or 1, pp=pp or 1)
    return replace(model, gpus=gpus, tp=tp or model.tp, pp=pp or model.pp)
