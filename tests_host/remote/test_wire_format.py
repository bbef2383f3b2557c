"""The wire format against CPython's libraries and the manual; its cost in heap."""

import hmac
import os
import random
import re
import runpy
import subprocess

from cryptography.hazmat.primitives import ciphers, padding

from support.board_scripts import ROOT

GOLDEN = runpy.run_path(ROOT / "tests_device/remote/test_golden_frames.py")
FRAMES = [bytes.fromhex(text) for _, text, _ in GOLDEN["CONVERSATION"]]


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
        "from perdure.crypto import hmac, hmac_pads\n"
        f"for key, data in {cases!r}: print(hmac(hmac_pads(key), data).hex())"
    )
    expected = [hmac.digest(key, data, "sha256").hex() for key, data in cases]
    assert output(interpreter, "-c", code).split() == expected


def test_golden_frames_are_encrypted_and_signed_as_the_manual_describes():
    def cbc(iv):
        return ciphers.Cipher(ciphers.algorithms.AES(cipher_key), ciphers.modes.CBC(iv))

    tag_key = hmac.digest(GOLDEN["KEY"], b"perdure frames:farm", "sha256")
    cipher_key = hmac.digest(GOLDEN["KEY"], b"perdure frames cipher:farm", "sha256")[
        :16
    ]
    assert {frame[1] for frame in FRAMES} == {0, 1, 2, 3}
    for frame, (_, _, body) in zip(FRAMES, GOLDEN["CONVERSATION"]):
        assert frame[-16:] == hmac.digest(tag_key, frame[:-16], "sha256")[:16]
        iv = cbc(bytes(16)).encryptor().update(bytes(16) + frame[:32])[-16:]
        unpadder = padding.PKCS7(128).unpadder()
        plain = unpadder.update(cbc(iv).decryptor().update(frame[32:-16]))
        assert plain + unpadder.finalize() == bytes.fromhex(body)
    page = (ROOT / "docs/wire-format.md").read_text(encoding="utf-8")
    assert bytes.fromhex(re.search(r"^02 01 [^`]*", page, re.M)[0]) == FRAMES[0]


WITHOUT_AES = """
import sys
sys.path.insert(0, %r)
import perdure.cluster.core, perdure.nats.journal, perdure.testkit.fleet
from perdure import ActorSystem
from perdure.remote import RemoteError, RemoteExtensionId
from perdure.testkit import SimulatedNetwork

network = SimulatedNetwork()
try:
    ActorSystem().register_extension(RemoteExtensionId(network.transport("a"), bytes(16)))
except RemoteError as error:
    print(error, network._transports)
"""


def test_without_aes_the_library_imports_and_remoting_says_what_it_needs(
    interpreter, tmp_path
):
    # On MicroPython too, a file of this name takes the place of the real module.
    for name in "cryptolib", "cryptography":
        (tmp_path / f"{name}.py").write_text("raise ImportError('it is missing')")
    assert output(interpreter, "-c", WITHOUT_AES % str(tmp_path)) == (
        "remoting always encrypts, and needs AES: firmware with cryptolib, or on CPython "
        "`pip install cryptography` (it is missing) {}\n"
    )


def test_a_peer_takes_at_most_400_bytes_of_a_boards_heap(micropython32):
    workloads = ROOT / "tools/dev/bench/remoting_workloads.py"
    printed = output(micropython32, workloads, "heap")
    assert 100 < int(re.fullmatch(r"A peer: (\d+) bytes\n", printed)[1]) <= 400
