"""The wire format against CPython's hmac and against the manual; its cost in heap."""

import hmac
import os
import random
import re
import runpy
import subprocess

from dev.mip_package import compile_packages, find_compiler
from support.board_scripts import ROOT

GOLDEN = runpy.run_path(ROOT / "tests_device/remote/test_golden_frames.py")
FRAMES = [bytes.fromhex(text) for _, text in GOLDEN["CONVERSATION"]]


def output(interpreter, *arguments, library="lib"):
    return subprocess.run(
        [interpreter.path, *arguments],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": f".frozen:{library}", "PYTHONPATH": "lib"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


def test_our_hmac_is_the_standard_one(interpreter):
    chance = random.Random(1)
    cases = [
        (chance.randbytes(key_size), chance.randbytes(size))
        for key_size in (16, 32, 63, 64, 65, 200)
        for size in (0, 1, 55, 56, 64, 119, 1184)
    ]
    code = (
        "from perdure.remote.frames import hmac, hmac_pads\n"
        f"for key, data in {cases!r}: print(hmac(hmac_pads(key), data).hex())"
    )
    expected = [hmac.digest(key, data, "sha256").hex() for key, data in cases]
    assert output(interpreter, "-c", code).split() == expected


def test_golden_frames_have_the_tags_that_the_manual_describes():
    frame_key = hmac.digest(GOLDEN["KEY"], b"perdure frames:farm", "sha256")
    assert {frame[1] for frame in FRAMES} == {0, 1, 2, 3}
    for frame in FRAMES:
        assert frame[-16:] == hmac.digest(frame_key, frame[:-16], "sha256")[:16]
    page = (ROOT / "docs/wire-format.md").read_text(encoding="utf-8")
    assert bytes.fromhex(re.search(r"^01 01 [^`]*", page, re.M)[0]) == FRAMES[0]


def test_the_code_and_a_peer_fit_their_share_of_a_boards_heap(micropython32, tmp_path):
    compile_packages(find_compiler(), tmp_path, packed=False)
    workloads = ROOT / "tools/dev/bench/remoting_workloads.py"
    printed = output(micropython32, workloads, "heap", library=tmp_path)
    sizes = {name: int(n) for name, n in re.findall(r"(.*): (\d+) bytes", printed)}
    # 17 KiB, less 7 bytes for the slot of each of its 170 names.
    assert 10_000 < sizes["Code for remoting over UDP"] <= 16_200
    assert 100 < sizes["A peer"] <= 400
