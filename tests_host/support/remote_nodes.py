"""Starts remote_node.py, and talks to it from the test's own process."""

import os
import select
import subprocess
import sys
import time

from perdure import PENDING, ActorSystem
from perdure.remote import RemoteExtensionId
from support.board_scripts import ROOT

KEY = b"sixteen byte key"
PATIENCE_S = 60


class Node:
    def __init__(self, interpreter, *arguments, lib="lib"):
        program = [sys.executable]
        if interpreter.is_micropython:
            program = [interpreter.path, "-X", f"heapsize={5 * interpreter.bits}K"]
        self.process = subprocess.Popen(
            [
                *program,
                ROOT / "tests_host/support/remote_node.py",
                *map(str, arguments),
            ],
            cwd=ROOT,
            env={**os.environ, "MICROPYPATH": f".frozen:{lib}", "PYTHONPATH": lib},
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def __enter__(self):
        try:
            self.address = self.line()
            assert self.address == "local" or self.address.startswith("127.0.0.1:")
        except BaseException:
            self.__exit__()
            raise
        self.port = self.address.partition(":")[2]
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def line(self):
        assert select.select([self.process.stdout], [], [], PATIENCE_S)[0]
        return self.process.stdout.readline().decode().strip()


class Laptop:
    def __init__(self, transport, toolbox=None, key=KEY):
        self.system = ActorSystem(toolbox)
        self.remote = self.system.register_extension(RemoteExtensionId(transport, key))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.system.shutdown()

    def ask(self, address, name, message):
        future = self.remote.ref(address, name).ask(message, PATIENCE_S * 1000)
        self.run_until(lambda: future.poll() is not PENDING)
        return future.poll()

    def run_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline
            self.system.run_for(2)


def check_driver(node, laptop, address, driver):
    """The node has no timer to wake it, so only the transport can."""
    assert laptop.ask(address, "echo", bytes(4096)) == bytes(4096)
    before = laptop.ask(address, "clerk", "report")
    laptop.system.run_for(120)
    after = laptop.ask(address, "clerk", "report")
    if driver != "run_until_idle":
        assert after["slices"] - before["slices"] < 60  # A spin makes thousands.
    if driver == "run":
        assert after["beats"] > before["beats"]
    laptop.remote.ref(address, "clerk").tell("shut down")
    laptop.run_until(lambda: node.process.poll() is not None)
    assert (node.line(), node.process.returncode) == ("ended", 0)
