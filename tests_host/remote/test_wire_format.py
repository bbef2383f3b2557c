"""The wire format against CPython's hmac and against the manual; its cost in heap."""

import hmac
import os
import random
import re
import runpy
import subprocess

from support.board_scripts import ROOT

GOLDEN = runpy.run_path(ROOT / "tests_device/remote/test_golden_frames.py")
FRAMES = [bytes.fromhex(text) for _, text in GOLDEN["CONVERSATION"]]


def output(interpreter, *arguments):
    return subprocess.run(
        [interpreter.path, *arguments],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": ".frozen:lib", "PYTHONPATH": "lib"},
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


def test_a_peer_takes_at_most_400_bytes_of_a_boards_heap(micropython32):
    workloads = ROOT / "tools/dev/bench/remoting_workloads.py"
    printed = output(micropython32, workloads, "heap")
    assert 100 < int(re.fullmatch(r"A peer: (\d+) bytes\n", printed)[1]) <= 400
