"""PyTorch's own distributed tests, from the installed package, on Gloo and then on the epic backend.

    epicc launch --ranks 3 --once -- python -m tests.pytorch.upstream_suite [--failed] [NAME...]

It fails unless the backend passes all that Gloo passes. The results are kept in build/, so Gloo runs only once.
"""

import argparse
import json
import multiprocessing
import os
import sys
import unittest
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

# The suite selects its tests when it is imported.
os.environ.update(BACKEND="gloo", WORLD_SIZE="3", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")

import torch
import torch._dynamo  # Once, and not in each rank of each test of DDP.
from torch.testing._internal.distributed import distributed_test as suite

import epic.torch  # noqa: F401

ONLY_ON_GLOO = {
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_subgroup",
    "test_monitored_barrier_gloo_rank_0_timeout",
}
"""They call monitored_barrier on the default backend, and PyTorch refuses that for any name but Gloo's."""
RESULTS = Path("build/torch-suite") / torch.__version__


class Forked(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)

    def run_test(self, name, pipe):
        """The process group exists by now. These tests choose by the backend's name whether their model is on a CPU."""
        if name.startswith("test_accumulate_gradients_no_sync"):
            suite.BACKEND = "gloo"
        super().run_test(name, pipe)


def select(backend):
    """The suite checks the profiler's events only for the backends on its lists."""
    os.environ["BACKEND"] = suite.BACKEND = backend
    suite.PROFILING_SUPPORTED_BACKENDS.append(backend)
    suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append(backend)


@contextmanager
def output_to(log):
    saved = {number: os.dup(number) for number in (1, 2)}
    for number in saved:
        os.dup2(log.fileno(), number)
    try:
        yield
    finally:
        sys.stdout.flush()
        for number, original in saved.items():
            os.dup2(original, number)
            os.close(original)


def run(backend, name):
    result, case = unittest.TestResult(), Forked(name)
    with (RESULTS / backend / f"{name}.log").open("w") as log, output_to(log):
        case.run(result)
        for _, text in result.errors + result.failures:
            print(text)
    return "skipped" if result.skipped else "passed" if result.wasSuccessful() else "failed"


def run_all(backend, names, kept):
    """Runs those whose last result is not among `kept`."""
    file = RESULTS / f"{backend}.json"
    (RESULTS / backend).mkdir(parents=True, exist_ok=True)
    results = json.loads(file.read_text()) if file.exists() else {}
    select(backend)
    for name in names:
        if results.get(name) not in kept:
            results[name] = run(backend, name)
            file.write_text(json.dumps(results, indent=1))
            print(f"{backend} {name}: {results[name]}", flush=True)
    return {name: results[name] for name in names}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help="parts of tests' names")
    parser.add_argument("--failed", action="store_true", help="skip what the epic backend has passed before")
    arguments = parser.parse_args()
    names = unittest.TestLoader().getTestCaseNames(Forked)
    names = [name for name in names if any(part in name for part in arguments.names or [""])]
    if not names:
        parser.error("no test has such a name")
    gloo = run_all("gloo", names, kept={"passed", "skipped"})
    wanted = [name for name in names if gloo[name] == "passed"]
    ours = run_all("epic", wanted, kept={"passed"} if arguments.failed else set())
    print(f"PyTorch {torch.__version__}: Gloo {dict(Counter(gloo.values()))}, epic {dict(Counter(ours.values()))}")
    missed = [name for name in wanted if ours[name] != "passed" and name not in ONLY_ON_GLOO]
    for name in missed:
        print(f"only Gloo passes {name}: see {RESULTS / 'epic' / name}.log")
    return 1 if missed or not wanted else 0


if __name__ == "__main__":
    sys.exit(main())
