"""A moment on each fuzz target, so that they keep working; and proof that they can fail."""

import shutil
import subprocess

import pytest

from epic.support import native
from epic.support.errors import InputError
from fuzz import frames, texts
from fuzz.__main__ import prepare
from fuzz.mutation import Mutator
from tests.support.common import need


@pytest.mark.parametrize("name", texts.TARGETS)
def test_mutated_text_is_compiled_or_refused(name):
    target, refusals = texts.TARGETS[name], []
    seeds = target.seeds()
    mutator = Mutator(seeds)
    for number in range(300):
        try:
            target.read(mutator.mutate(seeds[number % len(seeds)], number))
        except InputError as error:
            refusals.append(str(error))
    assert 100 < len(refusals) < 290


def fuzz(command, runs):
    return subprocess.run([*command, f"-runs={runs}", "-seed=1"], capture_output=True, text=True, errors="replace")


@pytest.mark.slow
@pytest.mark.parametrize("runs", [500, pytest.param(2000, marks=pytest.mark.soak)])
def test_edited_frames_do_not_crash_the_core(runs, tmp_path):
    need(tools=["clang"])
    done = fuzz(prepare("core", tmp_path), runs)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.slow
def test_a_forged_scale_below_a_ranks_own_values_does_not_crash_the_core(tmp_path):
    need(tools=["clang"])
    edits = bytes.fromhex("01000a00010002bafbf5fffedffdb903464646464646462a")
    (tmp_path / "edits").write_bytes(edits)
    done = fuzz([frames.build("core"), f"-artifact_prefix={tmp_path}/", tmp_path / "edits"], 1)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.slow
def test_an_overflow_planted_behind_the_icrc_is_found(tmp_path):
    need(tools=["clang"])
    responder = shutil.copytree(native.CORE, tmp_path / "planted") / "softrc_responder.c"
    responder.write_text(responder.read_text().replace("packet->length > room ||", "!room ||"))
    _, *arguments = prepare("core", tmp_path)
    done = fuzz([frames.build("core", responder.parent), *arguments], 100_000)
    assert done.returncode and "ERROR: AddressSanitizer" in done.stderr, done.stderr[-4000:]
