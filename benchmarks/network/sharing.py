"""An aggregated group and a ring on one link between two switches: what each gets of it. Simulated."""

from __future__ import annotations

from benchmarks.report import Figure, conclude
from epic.labs.settings import Settings
from tests.support.scenarios.sharing import share


def main() -> None:
    least = 1.0
    for congestion, window, pfc in (
        (c, w, p) for c in ("none", "dcqcn") for w, p in ((64, 0), (512, 0), (512, 200_000))
    ):
        found = share(congestion, window, Settings(pfc=pfc))
        print(
            f"{congestion:5} window {window:3}, PFC {'on ' if pfc else 'off'}:",
            f"tree {found.tree:.1%}, ring {found.ring:.1%}, longest queue {found.queues.longest_bytes >> 10} KiB,",
            f"{found.queues.overflows} dropped, {found.resent} resent",
        )
        if congestion == "dcqcn":
            least = min(least, found.tree, found.ring)
    conclude(Figure("the smaller share with DCQCN", least, 0.40))


if __name__ == "__main__":
    main()
