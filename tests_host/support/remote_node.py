"""A node for the tests of remoting, which run it on each interpreter.

Arguments: a UDP port on loopback (0 for any) or a terminal's path; a driver; and, for a
client, the address of a node to put through its paces.
"""

import gc
import os
import sys
import time

from perdure import PENDING, Actor, ActorSystem, AskTimeout, Terminated
from perdure.remote import RemoteError, RemoteExtensionId

KEY = b"sixteen byte key"
MICROPYTHON = sys.implementation.name == "micropython"


class CountingSystem(ActorSystem):
    slices = beats = 0

    def on_idle(self):
        self.slices += 1
        return super().on_idle()


class Echo(Actor):
    def receive(self, message):
        self.reply(message)


class Clerk(Actor):
    """Keeps the numbers that it is told, and reports on its node."""

    ticks = 0

    def pre_start(self):
        self.numbers = []

    def receive(self, message):
        if message == "report":
            gc.collect()
            self.reply(
                {
                    "numbers": self.numbers,
                    "ticks": self.ticks,
                    "slices": self.system.slices,
                    "beats": self.system.beats,
                    "heap": gc.mem_alloc() if MICROPYTHON else 0,
                    "dropped": remote.dropped,
                }
            )
        elif message == "start ticking":
            self.start_timer("tick", "tick", 5, repeat=True)
        elif message == "tick":
            self.ticks += 1
        elif message == "shut down":
            self.system.shutdown()
        else:
            self.numbers.append(message)


class Watcher(Actor):
    def receive(self, message):
        if isinstance(message, Terminated):
            lost.append(message.ref)
        else:
            self.watch(message)


def say(*words):
    print(*words)
    if not MICROPYTHON:
        sys.stdout.flush()


def listen(place):
    if not place.isdigit():
        from perdure.remote import UartTransport

        if MICROPYTHON:
            uart = open(place, "r+b")
        else:
            uart = __import__("serial").Serial(place, timeout=0)
        transport = UartTransport(uart, 1_000_000)
        return system.register_extension(RemoteExtensionId(transport, KEY))
    from perdure.remote import UdpTransport

    while True:
        port = int(place) or 20_000 + int.from_bytes(os.urandom(2), "big") % 10_000
        try:
            transport = UdpTransport("127.0.0.1", port)
            return system.register_extension(RemoteExtensionId(transport, KEY))
        except RemoteError:
            if int(place):
                raise


def answer(ref, message):
    future = ref.ask(message, 60_000)
    while future.poll() is PENDING:
        system.run_for(1)
    return future.poll()


def exercise(address, survive_a_restart):
    echo, clerk = remote.ref(address, "echo"), remote.ref(address, "clerk")
    for value in (-(2**70), "käse", (1.5, None, {1: [True]}), bytes(range(256)) * 16):
        assert answer(echo, value) == value
    watcher = system.spawn(Watcher)
    assert answer(echo, [watcher])[0] is watcher
    watcher.tell(echo)
    for number in range(200):
        assert clerk.tell(number)
    assert answer(clerk, "report")["numbers"] == list(range(200)) and not lost
    say("exercised")
    while survive_a_restart and not lost:
        try:
            answer(echo, "still there?")
        except AskTimeout as error:
            assert "restarted" in str(error), error
        system.run_for(5)
    if survive_a_restart:
        assert lost == [echo] and answer(clerk, "report")["numbers"] == []
        say("survived")


async def beside_another_task():
    async def beat():
        while True:
            system.beats += 1
            await asyncio.sleep(0.01)

    task = asyncio.create_task(beat())
    await system.run()
    task.cancel()


lost = []
system = CountingSystem()
remote = listen(sys.argv[1])
remote.expose("echo", system.spawn(Echo))
remote.expose("clerk", system.spawn(Clerk))
if MICROPYTHON:  # As the manual says to, where there is no boot() to do it.
    gc.collect()
    gc.threshold(gc.mem_free() // 4)
say(remote.address)
driver = sys.argv[2]
if driver in ("client", "survivor"):
    exercise(sys.argv[3], driver == "survivor")
elif driver == "run":
    import asyncio

    asyncio.run(beside_another_task())
elif driver == "run_forever":
    system.run_forever()
while driver == "run_for" and not system.is_finished:
    system.run_for(600_000)
while driver == "run_until_idle" and not system.is_finished:
    system.run_until_idle()
    time.sleep(0.002)
say("ended")
