"""Runs a text target under atheris: `python -m fuzz.guided TARGET [libFuzzer's arguments]`."""

from __future__ import annotations

import sys

import atheris

from fuzz.mutation import Mutator


def main() -> None:
    with atheris.instrument_imports(include=["epic"], enable_loader_override=False):
        # These two are otherwise imported on first use, when it is too late to instrument them.
        from fuzz.texts import TARGETS

    target = TARGETS[sys.argv.pop(1)]
    mutator = Mutator(target.seeds())

    def mutate(data: bytes, limit: int, seed: int) -> bytes:
        return bytes(atheris.Mutate(data, limit)) if seed % 4 == 0 else mutator.mutate(data, seed)[:limit]

    atheris.Setup(sys.argv, target.run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
