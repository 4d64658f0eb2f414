"""DDP that moves rank 0 half-way: epicc launch examples/migrate.epic -- python examples/migrate_ddp.py

The last process is a spare.
"""

import os
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from training import make_model, parse_arguments

import epic.torch

arguments, spare = parse_arguments(), int(os.environ["WORLD_SIZE"]) - 1
model, data = make_model(arguments.width), torch.Generator()
optimizer = torch.optim.SGD(model.parameters(), lr=1 / arguments.width, momentum=0.5)


def train(comm: epic.Communicator, steps: int) -> None:
    # Every rank wraps the model anew after a migration, since making a wrapper is itself a collective.
    with epic.torch.process_group(comm):
        wrapped = DistributedDataParallel(model)
        for _ in range(steps):
            inputs = torch.randn(8, 16, generator=data)
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(wrapped(inputs), inputs.mean(dim=1, keepdim=True)).backward()
            optimizer.step()


def load(state: dict[str, Any]) -> None:
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    data.set_state(state["data"])


if int(os.environ["RANK"]) == spare:
    comm, _ = epic.take_over(load=load)
else:
    comm = epic.connect(size=spare)
    data.manual_seed(1 + comm.rank)
    train(comm, arguments.steps // 2)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "data": data.get_state()}
    if comm.migrate({0: spare}, state).has_left:
        raise SystemExit

with comm:
    train(comm, arguments.steps - arguments.steps // 2)
    print(f"rank {comm.rank} ended on {comm.hosts[comm.rank]}")
    if arguments.save and comm.rank == 0:
        torch.save(model.state_dict(), arguments.save)
