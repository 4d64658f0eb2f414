"""Emulated: a small language model, trained on 4 ranks with `tolerance = ring` and on Gloo."""

from __future__ import annotations

import json
import sys
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from benchmarks.report import Figure, conclude
from epic.support import native

RANKS, STEPS, STEPS_AVERAGED, WIDTH, CONTEXT, BATCH = 4, 300, 25, 64, 32, 8


def train(group: Any) -> list[float]:
    """This rank's losses, for a transformer on the bytes of Python's manual. Gradients are summed in bfloat16."""
    import torch
    import torch.distributed as dist
    from torch import nn

    torch.manual_seed(0)
    tokens, places, head = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH), nn.Linear(WIDTH, 256)
    layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True, norm_first=True) for _ in range(2)]
    parameters = list(nn.ModuleList([tokens, places, head, *layers]).parameters())
    optimizer, mask = torch.optim.Adam(parameters, 3e-3), nn.Transformer.generate_square_subsequent_mask(CONTEXT)
    text, losses = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode())), []
    generator = torch.Generator().manual_seed(dist.get_rank())
    for _ in range(STEPS):
        batch = text[torch.randint(len(text) - CONTEXT, (BATCH, 1), generator=generator) + torch.arange(CONTEXT + 1)]
        state = tokens(batch[:, :-1]) + places.weight
        for layer in layers:
            state = layer(state, mask, is_causal=True)
        loss = nn.functional.cross_entropy(head(state).flatten(0, 1), batch[:, 1:].flatten())
        total = torch.cat([each.ravel() for each in torch.autograd.grad(loss, parameters)]).bfloat16()
        dist.all_reduce(total, group=group)
        for parameter, part in zip(parameters, total.split([each.numel() for each in parameters]), strict=True):
            parameter.grad = part.float().view_as(parameter) / RANKS
        optimizer.step()
        losses.append(loss.item())
    return losses


def be_a_rank() -> None:
    import torch.distributed as dist

    import epic.torch  # noqa: F401  (registers the backend)

    dist.init_process_group("epic")
    curves = [train(group) for group in (dist.group.WORLD, dist.new_group(backend="gloo"))]
    if dist.get_rank() == 0:
        print(json.dumps(curves))
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    launch = [
        sys.executable,
        "-m",
        "epic",
        "launch",
        "--ranks",
        str(RANKS),
        "--mode",
        "translated",
        "--tolerance",
        "ring",
    ]
    output = native.run_tool([*launch, "--", sys.executable, "-m", "benchmarks.loss_curve", "--rank"])
    curves = json.loads(next(line for line in output.splitlines() if line.startswith("[[")))
    ours, theirs = np.reshape(curves, (2, -1, STEPS_AVERAGED)).mean(axis=2)
    for name, means in (("epic", ours), ("Gloo", theirs)):
        print(name, *(f"{mean:.3f}" for mean in means))
    gap = float(np.abs(ours / theirs - 1).max())
    conclude(Figure(f"largest gap between the means of {STEPS_AVERAGED} steps, in percent", 100 * gap, 1, at_most=True))


if __name__ == "__main__":
    if "--rank" in sys.argv:
        be_a_rank()
    else:
        main()
