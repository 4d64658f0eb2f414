"""Fabrics drawn at random, so that the cost model can be judged on some that it was not fitted to."""

from __future__ import annotations

from random import Random


def draw_fabric(seed: int, loss: str = "0") -> tuple[str, str]:
    """A name, and the fabric as it follows `fabric f`. The hosts have the default costs, and one thread or more."""
    pick = Random(seed).choice
    leaves, each, spines = pick((1, 2, 3, 4)), pick((2, 3, 4, 5, 6)), pick((1, 2))
    leaf, spine = pick(("bmv2", "bmv2", "engine", "plain")), pick(("bmv2", "bmv2", "plain"))
    rate, speedup, mtu = pick((10, 25, 50, 100, 200, 400)), pick((1, 2, 4)), pick((1500, 4200, 9000))
    near, far, threads = pick((0.3, 1, 2)), pick((0.5, 2, 5)), pick((1, 1, 2, 4, 8))
    common = f"mtu = {mtu}, loss = {loss}"
    wire = f"{{ rate = {rate}Gbps, delay = {near}us, {common} }}"
    downlinks = (f"link host[{n * each}:{(n + 1) * each}] -- leaf[{n}] {wire}" for n in range(leaves))
    text = f"""{{
        switch spine[{spines}] : {spine}  switch leaf[{leaves}] : {leaf}
        host host[{leaves * each}] {{ threads = {threads} }}
        {" ".join(downlinks)}
        link leaf[*] -- spine[*] {{ rate = {rate * speedup}Gbps, delay = {far}us, {common} }}
    }}"""
    return f"seed {seed}: {leaves}x{each} {leaf}/{spine} {rate}G x{threads}", text
