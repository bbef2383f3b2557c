"""Runs the checks in on_nats/ on CPython and both MicroPythons."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from on_nats.nats_support import Member

from dev.servers import NatsServer
from perdure.persistence import PersistentRepr
from support.board_scripts import ROOT

FOLDERS = ["lib", "tests_device", "tests_host/servers/on_nats"]


def run(interpreter, url, *arguments):
    paths = {"MICROPYPATH": ":".join([".frozen", *FOLDERS])}
    paths["PYTHONPATH"] = os.pathsep.join(FOLDERS)
    options = ["-X", "heapsize=2M"] if interpreter.is_micropython else []
    program = interpreter.path if interpreter.is_micropython else sys.executable
    done = subprocess.run(
        [program, *options, *arguments],
        cwd=ROOT,
        env={**os.environ, **paths, "NATS_URL": url},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("part", ["client", "store", "outbox"])
def test_the_client_store_and_outbox_checks_pass(interpreter, nats_server, part):
    file = f"{FOLDERS[-1]}/{part}_checks.py"
    runner = ["-m", "pytest", "--quiet", "-p", "no:cacheprovider"]
    if interpreter.is_micropython:
        runner = ["tests_device/run.py"]
    run(interpreter, nats_server.url, *runner, file)


OVER_TLS = """
import sys
from nats_support import Member, events
with Member(tls=open(sys.argv[-1], "rb").read(), token="secret") as member:
    member.until(lambda: member.client.connected or member.client.error)
    if member.client.connected:
        member.wait(member.journal.write_messages(events(*range(1, 301))))
        print(len(member.payloads()))
    else:
        print(member.client.error)
"""


@pytest.mark.parametrize("order", ["", "handshake_first: true"], ids=["after", "first"])
def test_tls_checks_the_servers_certificate(interpreter, certificates, tmp_path, order):
    stranger = type(certificates)(tmp_path / "stranger")
    options = {"tls": certificates, "tls_options": order, "token": "secret"}
    with NatsServer(tmp_path / "nats", **options) as server:
        for trusted in certificates.ca, certificates.ca_der:
            assert run(interpreter, server.url, "-c", OVER_TLS, trusted) == "300\n"
        refusal = run(interpreter, server.url, "-c", OVER_TLS, stranger.ca)
        assert "certificate" in refusal.lower()


FLOODED = """
import gc
from nats_support import Member
with Member() as member:
    seen = []
    member.client.subscribe("in", lambda message: seen.append(message.data))
    member.until(lambda: member.client.connected)
    gc.collect()
    ballast = [bytearray(1000) for _ in range((gc.mem_free() - 30_000) // 1030)]
    member.client.publish("ready")
    member.until(lambda: seen)
    print(seen, member.client.dropped)
"""


def test_a_board_discards_a_huge_message_in_pieces(micropython32, nats_server):
    with Member(url=nats_server.url) as sender, ThreadPoolExecutor() as pool:
        ready = []
        sender.client.subscribe("ready", ready.append)
        sender.wait(sender.journal.highest_sequence_nr("p"))
        board = pool.submit(run, micropython32, nats_server.url, "-c", FLOODED)
        sender.until(lambda: ready or board.done())
        sender.client.publish("in", bytes(300_000))
        sender.client.publish("in", b"next")
        sender.until(board.done)
        assert board.result() == "[b'next'] {'too large': 1}\n"


LONG_REPLAY = """
import gc
from nats_support import Member, Tally, events
class Count(Tally):
    total = 0
    def receive_recover(self, event):
        self.total += 1
        self.kept = [self.total]
with Member() as member:
    for first in range(1, 3001, 20):
        member.wait(member.journal.write_messages(events(*range(first, first + 20))))
    member.system.stop(member.system.spawn(Count))
    member.payloads("nobody")
    gc.collect()
    ballast = [bytearray(1000) for _ in range((gc.mem_free() - 40_000) // 1030)]
    print(member.ask(member.system.spawn(Count), "read"))
"""


def test_a_long_replay_needs_little_heap(micropython32, nats_server):
    assert run(micropython32, nats_server.url, "-c", LONG_REPLAY) == "[3000]\n"


LARGE_EVENTS = """
import gc
from nats_support import Member, Tally
def used():
    gc.collect()
    return gc.mem_alloc()
class Count(Tally):
    def receive_recover(self, event):
        self.kept.append(used())
with Member("large") as member:
    member.ask(member.system.spawn(type("Warm", (Tally,), {"persistence_id": "q"})), 1)
    before = used()
    during = member.ask(member.system.spawn(Count), "read")
    print(len(during), max(during) - before)
"""


def test_a_board_replays_large_events_one_at_a_time(micropython32, nats_server):
    with Member("large", nats_server.url) as laptop:
        for number in range(1, 21):
            event = PersistentRepr("p", number, bytes(11_500))
            laptop.wait(laptop.journal.write_messages([event]))
    found = run(micropython32, nats_server.url, "-c", LARGE_EVENTS)
    count, held = map(int, found.split())
    # One event's bytes and decoded value are held, but no copy made in transit.
    assert count == 20 and held < 3 * 11_500
