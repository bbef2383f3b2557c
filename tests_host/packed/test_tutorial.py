"""Follows docs/tutorial.md from top to bottom, as its reader would.

It is among these tests because it deploys the packed library, which takes a while.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from dev.loopback import free_ports
from support.manual import page

PORT = "/dev/pts/3"
PATIENCE_S = 120


class Terminal:
    def __init__(self, command, folder, log):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.log, self.lines_read = log, 0
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, "PATH": path},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )

    def expect(self, shown):
        """Waits for a later line that begins with these words, and returns it."""
        words, deadline = shown.split(), time.monotonic() + PATIENCE_S
        while True:
            ended = self.process.poll() is not None
            *lines, _ = self.log.read_text().split("\n")
            for line in lines[self.lines_read :]:
                self.lines_read += 1
                if line.split()[: len(words)] == words:
                    return line
            assert not ended and time.monotonic() < deadline, (shown, lines)
            time.sleep(0.05)

    def type(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def finish(self):
        assert self.process.wait(PATIENCE_S) == 0, self.log.read_text()

    def close(self):
        self.process.send_signal(signal.SIGINT)
        self.process.communicate(timeout=PATIENCE_S)


class Reader:
    def __init__(self, folder, stack):
        self.folder, self.logs, self.stack = folder, folder, stack
        self.board, self.port, self.commands = None, PORT, 0

    def follow(self, transcript):
        before_any_command, *steps = re.split(r"^\$ ", transcript, flags=re.M)
        for line in before_any_command.splitlines():
            if line.split()[0] in ("pulse", "cut"):
                self.board.type(line)
            else:
                self.board.expect(line)
        for step in steps:
            self.run(*step.replace(PORT, self.port).splitlines())

    def run(self, line, *shown):
        command = shlex.split(line, comments=True)
        if command[0] == "cd":
            self.folder /= command[1]
            return
        self.commands += 1
        terminal = Terminal(command, self.folder, self.logs / f"{self.commands}.log")
        self.stack.callback(terminal.close)
        for output in shown:
            if output == "^C":
                terminal.process.send_signal(signal.SIGINT)
            elif output.endswith(PORT) and not self.board:
                announced = terminal.expect(output.removesuffix(PORT))
                self.board, self.port = terminal, re.search(r"/dev/\S+", announced)[0]
            else:
                terminal.expect(output)
        if "leave it running" not in line:
            terminal.finish()


def test_every_step_gives_what_the_tutorial_shows(tmp_path, micropython32):
    ports = free_ports(2)
    text = re.sub("400([12])", lambda n: str(ports[int(n[1]) - 1]), page("tutorial.md"))
    blocks = re.findall(r"(?:`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", text, re.M | re.S)
    with contextlib.ExitStack() as stack:
        reader = Reader(tmp_path, stack)
        for name, language, body in blocks:
            if language == "console":
                reader.follow(body)
            else:
                (reader.folder / name).write_text(body)
    assert reader.commands == text.count("\n$ ") - text.count("\n$ cd ") > 10
