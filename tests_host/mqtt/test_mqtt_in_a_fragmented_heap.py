"""Large messages, on 32-bit MicroPython, whose heap has 30 KB free in small gaps."""

import os
import subprocess

from support.board_scripts import ROOT

PROGRAM = """
import gc
from perdure import Actor
from support.mqtt import publish, subscribed, Bench

class Commands(Actor):
    def receive(self, message):
        got.append((message.payload[0], len(message.payload)))

def read(buffer):
    global at
    count = min(len(buffer), len(stream) - at)
    buffer[:count] = stream[at : at + count]
    at += count
    return count or None

got, at, bench = [], 0, Bench(max_message_bytes=4096)
subscribed(bench.system.spawn(Commands), bench)
stream = memoryview(b"".join([publish(b"a", bytes([n]) * %d, n + 1) for n in range(20)]))
wire, large, litter = bench.client.wire, [None] * 1000, [None] * 2000
gc.collect()
try:
    for place in range(2000):
        litter[place] = [None] * 120
except MemoryError:
    place = 0
    while gc.mem_free() < 31_000:
        litter[place].clear()
        place += 2
try:
    bytes(2000)
except MemoryError:
    print("free", gc.mem_free() // 10_000 * 10_000)
wire.readinto = read
bench.system.run_for(5000)
print(len(got), wire.closed)
large.clear()
bench.system.run_for(5000)
print(got == [(n, len(stream) // 20 - 8) for n in range(20)], wire.closed)
"""


def outcome(micropython32, size):
    done = subprocess.run(
        [micropython32.path, "-X", "heapsize=500K", "-c", PROGRAM % size],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": ".frozen:lib:tests_device"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    return (done.stdout + done.stderr).splitlines()


def test_messages_of_the_usual_limit_all_arrive_though_no_gap_holds_one(micropython32):
    assert outcome(micropython32, 2000) == ["free 30000", "20 False", "True False"]


def test_a_larger_message_waits_for_a_block_and_the_connection_stays(micropython32):
    assert outcome(micropython32, 3000) == ["free 30000", "0 False", "True False"]
