"""The model and the loop that train_ddp.py and train_fsdp2.py share."""

import argparse
import statistics
import time

import torch
import torch.distributed as dist
from torch import nn


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="epic")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--save", help="where rank 0 writes the weights")
    return parser.parse_args()


def make_model(width: int) -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))


def train(model: nn.Module, arguments: argparse.Namespace) -> None:
    data = torch.Generator().manual_seed(1 + dist.get_rank())
    optimizer, seconds = torch.optim.SGD(model.parameters(), lr=2 / arguments.width), []
    for _ in range(arguments.steps):
        start, inputs = time.perf_counter(), torch.randn(8, 16, generator=data)
        loss = nn.functional.mse_loss(model(inputs), inputs.mean(dim=1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    if dist.get_rank() == 0:
        print(f"last loss {loss.item():.5f}, median step {statistics.median(seconds):.4f} s")
