"""Prints what would go wrong if the library let single-precision floats near it."""

import time

import machine

from perdure import Actor, ActorSystem, backoff_on_failure, codec
from perdure.device import timestamp_ms
from perdure.testkit import VirtualToolbox

print("single", 16777216.0 + 1 == 16777216.0)

for value in (0.1, -2.5, 3e38, 1 / 1024, float("inf"), 2**53 + 1):
    data = codec.encode(value)
    print("value", data.hex(), codec.decode(data) == value)
# What a laptop stores for 0.1, 1e300 and 1e-300.
for data in ("fb3fb999999999999a", "fb7e37e43c8800759c", "fb01a56e1fc2f8f359"):
    print("double", codec.decode(bytes.fromhex(data)))

system = ActorSystem()
print("unset", timestamp_ms(system))
machine.RTC().datetime((2031, 3, 4, 1, 5, 6, 7, 0))
time.sleep_ms(5)
print("timestamp", timestamp_ms(system))


class Ticker(Actor):
    def __init__(self, period_ms):
        self.period_ms = period_ms

    def pre_start(self):
        self.start_timer("tick", "tick", self.period_ms, True, True)

    def receive(self, message):
        print("tick", self.period_ms, self.system.toolbox.now_ms())


class Failing(Actor):
    def pre_start(self):
        print("start", self.system.toolbox.now_ms())
        self.ref.tell("fail")

    def receive(self, message):
        raise ValueError(message)


# Odd numbers above 2**24 have no float32, and three of these pass the ticks' wrap.
LONG_MS = 400_000_001
system = ActorSystem(VirtualToolbox())
system.spawn(lambda: Ticker(LONG_MS))
system.run_for(3 * LONG_MS + 1)

for random_factor in (0, 0.2):
    system = ActorSystem(VirtualToolbox())
    system.spawn(backoff_on_failure(Failing, 16_777_217, LONG_MS, random_factor))
    system.run_for(100_000_000)
print("done")
