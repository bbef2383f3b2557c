"""A Mosquitto broker, and its own clients as independent observers."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple, Self

from dev.servers import programs
from dev.servers.certificates import Certificates
from dev.servers.process import HOST, PATIENCE_S, Server, spawn, wait_until


class Mosquitto(Server):
    """Keeps sessions and retained messages over `stop()`, and logs every packet.

    `extra` is more lines of configuration. A changed attribute applies from the next
    start. The observers have a password and a port of their own, without TLS.
    """

    _READY = " running\n"

    def __init__(
        self,
        folder: Path,
        *,
        user: str | None = None,
        password: str = "",
        tls: Certificates | None = None,
        extra: str = "",
        host: str = HOST,
    ) -> None:
        super().__init__(folder, host)
        self.user = user
        self.password = password
        self.tls = tls
        self.extra = extra
        self._observer_port = self._reserve_port()
        self._observers: list[MosquittoSub] = []

    @property
    def url(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.host}:{self.port}"

    @staticmethod
    def security_plugin() -> Path:
        return next(programs.unpacked().rglob("mosquitto_dynamic_security.so"))

    def _configure(self) -> list[str]:
        lines = [
            # Started as root, Mosquitto would switch user, and then not die with its
            # parent.
            "user root" if os.geteuid() == 0 else "",
            "persistence true",
            "max_queued_messages 0",
            "set_tcp_nodelay true",
            "log_dest stderr",
            "log_type all",
            f"listener {self._observer_port} {self.host}",
            f"listener {self.port} {self.host}",
            f"allow_anonymous {'true' if self.user is None else 'false'}",
        ]
        if self.user is not None:
            (self.folder / "passwords").touch(0o600)
            for login in (self.user, self.password), ("observer", "observer"):
                add = [*programs.command("mosquitto_passwd"), "-b", "passwords", *login]
                subprocess.run(add, cwd=self.folder, check=True, capture_output=True)
            lines.append("password_file passwords")
        if self.tls:
            lines += [f"certfile {self.tls.certificate}", f"keyfile {self.tls.key}"]
        (self.folder / "mosquitto.conf").write_text("\n".join([*lines, self.extra, ""]))
        return [*programs.command("mosquitto"), "-c", "mosquitto.conf"]

    def _client(self, program: str, topic: str, qos: int) -> list[str]:
        address = ["-h", self.host, "-p", str(self._observer_port)]
        if self.user is not None:
            address += ["-u", "observer", "-P", "observer"]
        return [*programs.command(program), *address, "-t", topic, "-q", str(qos)]

    def publish(
        self, topic: str, payload: bytes, qos: int = 1, retain: bool = False
    ) -> None:
        """With mosquitto_pub."""
        command = self._client("mosquitto_pub", topic, qos)
        command += ["-s" if payload else "-n", *(["-r"] if retain else [])]
        subprocess.run(command, input=payload, check=True, timeout=PATIENCE_S)

    def publish_lines(self, topic: str, lines: list[bytes]) -> None:
        """Many messages of QoS 1 with one mosquitto_pub."""
        command = [*self._client("mosquitto_pub", topic, 1), "-l"]
        text = b"".join(line + b"\n" for line in lines)
        subprocess.run(command, input=text, check=True, timeout=PATIENCE_S)

    def leave_session(self, client_id: str, topics: str, qos: int) -> None:
        """Subscribe with mosquitto_sub, and go away."""
        command = [*self._client("mosquitto_sub", topics, qos), "-i", client_id]
        subprocess.run([*command, "-c", "-E"], check=True, timeout=PATIENCE_S)

    def observe(self, topics: str = "#") -> "MosquittoSub":
        """Returns an observer that is already subscribed, and that misses no message
        across `stop()` and `start()`."""
        name = f"observer{len(self._observers)}"
        command = self._client("mosquitto_sub", topics, 1)
        command += ["-i", name, "-c", "-F", "%q %r %x %t"]
        observer = MosquittoSub(command, self.folder / f"{name}.log")
        self._observers.append(observer)
        wait_until(lambda: f"SUBACK to {name}\n" in self.log, lambda: self.log)
        return observer

    def close(self) -> None:
        for observer in self._observers:
            observer.close()
        super().close()


class Seen(NamedTuple):
    topic: str
    payload: bytes
    qos: int
    retained: bool


class MosquittoSub:
    def __init__(self, command: list[str], log: Path) -> None:
        self._log = log
        self._child = spawn(command, log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def messages(self, topic: str | None = None) -> list[Seen]:
        """All so far, or those on `topic`."""
        seen = []
        for line in self._log.read_bytes().split(b"\n")[:-1]:
            qos, retained, payload, name = line.decode().split(" ", 3)
            if topic in (None, name):
                seen.append(
                    Seen(name, bytes.fromhex(payload), int(qos), retained == "1")
                )
        return seen

    def payloads(self, topic: str | None = None) -> list[bytes]:
        return [message.payload for message in self.messages(topic)]

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
