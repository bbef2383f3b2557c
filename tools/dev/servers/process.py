"""A server's process and its ports. Neither outlives the Python that made them."""

import signal
import socket
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from perdure_tools.errors import CommandError

HOST = "127.0.0.1"
PATIENCE_S = 60

# Linux signals a child when the thread that started it ends, so that thread must last.
_starter = ThreadPoolExecutor(1)


def spawn(command: list[str], log: Path) -> subprocess.Popen[bytes]:
    """Starts a child that dies with this process, even if this one is killed."""
    with log.open("ab") as output:
        return _starter.submit(
            lambda: subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        ).result()


def wait_until(
    condition: Callable[[], object], failure: Callable[[], str], pause_s: float = 0.01
) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise CommandError(f"after {PATIENCE_S} s, {failure()}")
        time.sleep(pause_s)


class Service:
    """Starts on entering a `with` block, and is closed on leaving it."""

    def start(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Server(Service):
    """One process. Its ports and data survive a restart.

    Give a `host` other than loopback only inside a network namespace with no route out.
    """

    _READY: str  # in the log, once it serves

    def __init__(self, folder: Path, host: str = HOST) -> None:
        self.host = host
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._log = self.folder / "server.log"
        self._log.touch()
        self._child: subprocess.Popen[bytes] | None = None
        self._reserved: list[socket.socket] = []
        self.port = self._reserve_port()

    def _reserve_port(self) -> int:
        # Bound but not listening: the server may take the port, the system gives it to
        # nobody else, and while the server is down a connection is refused.
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((self.host, 0))
        self._reserved.append(holder)
        return int(holder.getsockname()[1])

    def _configure(self) -> list[str]:
        """Writes the configuration, and returns the command that uses it."""
        raise NotImplementedError

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int:
        assert self._child, "the server was never started"
        return self._child.pid

    def start(self) -> None:
        """Returns once it accepts clients."""
        if self.running:
            return
        earlier = len(self.log)
        self._child = spawn(self._configure(), self._log)
        wait_until(
            lambda: self._READY in self.log[earlier:] or not self.running,
            lambda: f"the server is not ready:\n{self.log[earlier:]}",
        )
        if not self.running:
            raise CommandError(f"the server did not start:\n{self.log[earlier:]}")

    def _signal(self, number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(number)

    def stop(self) -> None:
        """Stops the server gracefully, so that it saves its state."""
        self._signal(signal.SIGTERM)
        self.resume()
        wait_until(lambda: not self.running, lambda: "the server has not stopped")

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()

    def pause(self) -> None:
        """Suspends the server. Its connections stay open and go unanswered."""
        self._signal(signal.SIGSTOP)
        # A signal is not at once seen by every thread.
        threads = Path(f"/proc/{self.pid}/task")
        wait_until(
            lambda: all(") T " in each.read_text() for each in threads.glob("*/stat")),
            lambda: "the server has not paused",
        )

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        """Kills it for good, and frees its ports."""
        self.kill()
        while self._reserved:
            self._reserved.pop().close()
