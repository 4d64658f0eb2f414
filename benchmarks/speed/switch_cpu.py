"""Emulated: the CPU time of the embedded switch and of BMv2, on the same P4 and the same traffic."""

from __future__ import annotations

from benchmarks.report import Figure, conclude, show
from epic.ir.types import DType
from epic.labs.lab import lab_named
from epic.labs.settings import Settings
from epic.tools.bench.sweep import Sweep, bench, sweep_bundle

RANKS, BYTES, PAYLOAD = 4, 16 << 20, 4096


def main() -> None:
    bundle = sweep_bundle(RANKS, DType.INT32, mode="translated")
    cost, rate = {}, {}
    for lab in ("mininet", "bmv2"):
        (timing,) = bench(bundle, Sweep((BYTES,)), lab_named(lab), Settings())
        show([timing])
        cost[lab] = (timing.switch_cpu_seconds or 0) / (RANKS * BYTES / PAYLOAD)
        rate[lab] = timing.algorithm_bandwidth * 8 / 1e6
        print(f"on {lab}: {cost[lab] * 1e6:.1f} us of switch CPU a contribution, {rate[lab]:.0f} Mbit/s a rank")
    conclude(
        Figure("BMv2's CPU time over the embedded switch's", cost["bmv2"] / cost["mininet"], 20),
        # Half of the 120 to 160 that a bare wide-word sum reaches, without recovery or routing.
        Figure("Mbit/s a rank on BMv2", rate["bmv2"], 60),
    )


if __name__ == "__main__":
    main()
