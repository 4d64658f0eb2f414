"""A small job with chosen faults in it, for tests of diagnosis."""

from epic.ir.host import Call
from epic.ir.types import Algorithm, DType, Kind, Operator
from tests.support.scenarios.diagnosis_scenarios import Fault, Layout, Planned, Scenario

UP, DOWN, TRUNK = 0.501, 0.502, 0.1
"""Places of a fault that pick a rank's link in each direction, and one between switches."""


def scenario(mode, *faults, rate=10e9):
    """Two racks of four. A step is a large allreduce of everyone, and a small one in each rack."""
    algorithm = Algorithm.RING if mode == "host" else Algorithm.TREE
    calls = [Call(Kind.ALLREDUCE, DType.INT32, Operator.SUM, 0, algorithm, 0, count) for count in (50000, 1000)]
    step = Planned(False, calls[0], 1.0), Planned(True, calls[1], 0.2)
    chosen = tuple(Fault(kind, rank, 5, place, 0.5) for kind, rank, place in faults)
    return Scenario(1, Layout(8, 2, True, mode, rate), step, chosen, 1e-9, times_out=True)
