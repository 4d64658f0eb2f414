"""Simulated: sums of a real model's gradients against float64, beside a ring that rounds at each hop.

python -m benchmarks.gradients [MODEL ...], with names on the Hugging Face hub or folders. It needs transformers.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pydoc_data.topics import topics

import numpy as np

from benchmarks.report import Figure, conclude
from epic.ir.types import DType
from epic.labs.workload.floats import from_real, to_real
from epic.runtime.arrays import Array
from tests.support.scenarios.simulated import simulate

RANKS, TOKENS, PIECES, PIECE_LENGTH = (4, 8, 64), 64, 256, 4096


def gradients_of(name: str) -> Array:
    """A row for each rank, which has its own passage of Python's manual. It has pieces from all the parameters."""
    import torch
    import transformers

    tokens = transformers.AutoTokenizer.from_pretrained(name)(" ".join(" ".join(topics.values()).split()[:30000]))
    config = transformers.AutoConfig.from_pretrained(name)
    model, rows = getattr(transformers, config.architectures[0]).from_pretrained(name).train(), []
    torch.manual_seed(0)
    for rank in range(max(RANKS)):
        passage = torch.tensor([tokens["input_ids"][400 * rank : 400 * rank + TOKENS]])
        model.zero_grad()
        model(input_ids=passage, labels=passage).loss.backward()
        flat = torch.cat([each.grad.ravel() for each in model.parameters() if each.grad is not None])
        pieces = flat[: len(flat) // PIECE_LENGTH * PIECE_LENGTH].view(-1, PIECE_LENGTH)
        rows.append(pieces[:: len(pieces) // PIECES][:PIECES].ravel().numpy().copy())
    return np.stack(rows)


def errors(found: Array, exact: Array) -> Array:
    """Relative L2 errors: of the sums, and of Adam's first step."""
    pairs = (found, exact), (found / (np.abs(found) + 1e-8), exact / (np.abs(exact) + 1e-8))
    return np.array([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])


def ring_sum(values: Array, dtype: DType) -> Array:
    total: Array = values[0]
    for row in values[1:]:
        total = to_real(from_real(total + row, dtype), dtype)
    return total


def compare(name: str, gradients: Array) -> Iterator[Figure]:
    noise = np.random.default_rng(0).standard_normal(gradients.shape, np.float32)
    for dtype, attributes in ((DType.BFLOAT16, "tolerance = ring"), (DType.FLOAT32, "")):
        rows, call = from_real(gradients, dtype), f"allreduce(sum) of {dtype}[{gradients.shape[1]}]"
        values = to_real(rows, dtype)
        text = f"group g = {len(rows)} ranks\ncollective c = {call} over g {{ {attributes} }}"
        real, usual = (simulate(text, {"c": each}, mode="translated")[0] for each in (rows, from_real(noise, dtype)))
        exact = values.sum(axis=0)
        ours, rings = errors(to_real(real.outputs[0], dtype), exact), errors(ring_sum(values, dtype), exact)
        case = f"{name}, {len(rows)} ranks, {dtype}"
        print(
            f"{case}: L2 {ours[0]:.1e} (ring {rings[0]:.1e}), Adam step {ours[1]:.1e} (ring {rings[1]:.1e}), ", end=""
        )
        print(f"{real.seconds / usual.seconds:.2f} times as long as normal noise", flush=True)
        if attributes:
            yield Figure(f"{case}, L2 error over a ring's", ours[0] / rings[0], 1, at_most=True)
            yield Figure(f"{case}, Adam-step error over a ring's", ours[1] / rings[1], 2, at_most=True)
        else:
            yield Figure(f"{case}, Adam-step error in millionths", ours[1] * 1e6, 100, at_most=True)


def main() -> None:
    figures: list[Figure] = []
    for name in sys.argv[1:] or ["distilbert/distilgpt2"]:
        gradients = gradients_of(name)
        figures += (figure for ranks in RANKS for figure in compare(name, gradients[:ranks]))
    conclude(*figures)


if __name__ == "__main__":
    main()
