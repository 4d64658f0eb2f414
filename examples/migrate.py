"""Training that moves a worker half-way: epicc launch examples/migrate.epic -- python examples/migrate.py

The last process is a spare. The worker before it moves to the spare's host.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np

import epic

FEATURES, BATCH = 4096, 16


def train(comm: epic.Communicator, state: dict[str, Any], until: int) -> None:
    """Least squares with momentum. The generator and the running loss are this rank's alone."""
    data = np.random.default_rng()
    data.bit_generator.state = state["data"]
    while state["step"] < until:
        inputs = data.standard_normal((BATCH, FEATURES), np.float32)
        errors = inputs @ state["weights"] - inputs.mean(axis=1)
        gradient = comm.allreduce(errors @ inputs / BATCH, "avg")
        state["momentum"] = 0.5 * state["momentum"] + gradient
        state["weights"] -= 0.004 * state["momentum"]
        state["losses"].append(float(np.mean(errors**2)))
        state["step"] += 1
    state["data"] = data.bit_generator.state


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--stay", action="store_true", help="do not migrate")
    parser.add_argument("--timeout", type=float, default=60, help="for the migration, in seconds")
    parser.add_argument("--save", type=Path, help="a directory for each rank's weights and losses")
    arguments, spare = parser.parse_args(), int(os.environ["WORLD_SIZE"]) - 1

    if int(os.environ["RANK"]) == spare:
        if arguments.stay:
            return
        comm, state = epic.take_over()
    else:
        comm = epic.connect(size=spare)
        zeros, data = np.zeros(FEATURES, np.float32), np.random.default_rng(comm.rank).bit_generator.state
        state = {"step": 0, "weights": zeros, "momentum": zeros.copy(), "data": data, "losses": []}
        train(comm, state, arguments.steps // 2)
        if not arguments.stay:
            outcome = comm.migrate({spare - 1: spare}, state, timeout=arguments.timeout)
            if outcome.has_left:
                return
            if not outcome.committed:
                print(f"rank {comm.rank} goes on as it was: {outcome.reason}")

    with comm:
        train(comm, state, arguments.steps)
        print(f"rank {comm.rank} ended on {comm.hosts[comm.rank]} with loss {state['losses'][-1]:.3e}")
        if arguments.save:
            np.savez(arguments.save / f"{comm.rank}.npz", weights=state["weights"], losses=state["losses"])


if __name__ == "__main__":
    main()
