"""`run_async` in programs of their own: real sockets, Ctrl-C, and what is printed."""

import os
import signal
import socket
import subprocess
import threading
import time

import pytest

from support.board_scripts import ROOT
from support.manual import printed_by

FETCH = """
import asyncio
from perdure import Actor, ActorSystem

class Counted(ActorSystem):
    slices = 0

    def run_slice(self):
        self.slices += 1
        return super().run_slice()

async def fetch():
    reader, writer = await asyncio.open_connection("localhost", PORT)
    try:
        writer.write(b"ping\\n")
        await writer.drain()
        return await reader.readline()
    finally:
        writer.close()
        await writer.wait_closed()

class Client(Actor):
    def pre_start(self):
        self.run_async(fetch(), 20_000)

    def receive(self, line):
        print(line)
        self.system.shutdown()

system = Counted()
system.spawn(Client)
RUN
print(system.slices)
"""

WAIT = """
import asyncio
from perdure import Actor, ActorSystem

async def wait():
    try:
        print("waiting")
        await asyncio.sleep(60)
    finally:
        print("finally")

class Waiter(Actor):
    def pre_start(self):
        self.run_async(wait(), 60_000)

system = ActorSystem()
system.spawn(Waiter)
try:
    RUN
except KeyboardInterrupt:
    system.abandon()
    print("finished", system.is_finished)
"""

DROP = """
import asyncio, gc, warnings
from perdure import Actor, ActorSystem

warnings.simplefilter("always")

class Sleeper(Actor):
    def pre_start(self):
        self.run_async(asyncio.sleep(60))

for slices in 1, 9, 1, 9:  # Before the coroutine's first turn, and after it.
    gc.collect()
    system = ActorSystem()
    system.spawn(Sleeper)
    for _ in range(slices):
        system.run_slice()
"""

RUNS = ["system.run_forever()", "asyncio.run(system.run())"]


@pytest.fixture
def slow_echo():
    """The port of a server that answers one line, 300 ms later."""

    def serve():
        with server.accept()[0] as client:
            line = client.recv(100)
            time.sleep(0.3)
            client.sendall(line)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


@pytest.mark.parametrize("run", RUNS)
def test_the_system_sleeps_until_a_coroutines_stream_has_data(
    interpreter, run, slow_echo, tmp_path
):
    code = FETCH.replace("PORT", str(slow_echo)).replace("RUN", run)
    if interpreter.is_micropython:  # It tries only the first address, which may be ::1.
        code = code.replace("localhost", "127.0.0.1")
    line, slices = printed_by(interpreter, code, tmp_path).splitlines()
    assert line == r"b'ping\n'"
    # Polling each millisecond would take 300.
    assert int(slices) < 60


@pytest.mark.parametrize("run", RUNS)
def test_ctrl_c_ends_the_run_and_the_coroutines_finally_block_runs(interpreter, run):
    library = str(ROOT / "lib")
    paths = {"PYTHONPATH": library, "MICROPYPATH": ".frozen:" + library}
    with subprocess.Popen(
        [interpreter.path, "-c", WAIT.replace("RUN", run)],
        env={**os.environ, **paths, "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A job in the background inherits a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as program:
        try:
            assert program.stdout.readline() == "waiting\n"
            time.sleep(0.1)
            program.send_signal(signal.SIGINT)
            printed = program.communicate(timeout=30)[0].splitlines()
        finally:
            program.kill()
    assert [line for line in printed if not line.startswith("perdure:")] == [
        "finally",
        "finished True",
    ]


def test_cpython_warns_of_nothing_when_a_system_is_dropped(interpreter, tmp_path):
    code = DROP
    if interpreter.is_micropython:
        code = DROP.replace(", warnings", "").replace("warnings.", "# ")
    assert printed_by(interpreter, code, tmp_path) == ""


def test_an_app_that_runs_no_coroutine_does_not_load_asyncio(interpreter, tmp_path):
    code = """
import sys
from perdure import Actor, ActorSystem
system = ActorSystem()
system.spawn(Actor)
system.run_for(1)
system.shutdown()
print([name for name in sys.modules if "asyncio" in name or "coroutines" in name])
"""
    assert printed_by(interpreter, code, tmp_path) == "[]\n"
