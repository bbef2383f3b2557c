"""One NATS server, or a cluster of them."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from dev.servers import programs
from dev.servers.certificates import Certificates
from dev.servers.process import HOST, Server, Service, wait_until

_STORE_DIR = re.compile(r"""store_dir\s*[:=]?\s*("[^"]*"|[^\s,}]+),?""")
_SUITE = os.environ.get("PERDURE_NATS_SUITE") or programs.STABLE


def _quoted(text: str | Path) -> str:
    return json.dumps(str(text), ensure_ascii=False)


class NatsServer(Server):
    """The server of a Debian `suite`. A changed attribute applies from the next start.

    `config` is a configuration file to start from, and `extra` more lines for it, as
    `tls_options` is for its `tls` block. The addresses, the name and the store's folder
    are always set here.
    """

    _READY = "Server is ready"

    def __init__(
        self,
        folder: Path,
        *,
        jetstream: bool = True,
        token: str | None = None,
        user: str | None = None,
        password: str = "",
        tls: Certificates | None = None,
        tls_options: str = "",
        config: Path | None = None,
        extra: str = "",
        suite: str = _SUITE,
        host: str = HOST,
        name: str = "nats",
    ) -> None:
        super().__init__(folder, host)
        self.jetstream = jetstream
        self.token = token
        self.user = user
        self.password = password
        self.tls = tls
        self.tls_options = tls_options
        self.config = config
        self.extra = extra
        self.suite = suite
        self.name = name
        self._monitor_port = self._reserve_port()
        self._cluster = ""

    @property
    def url(self) -> str:
        return f"{'tls' if self.tls else 'nats'}://{self.host}:{self.port}"

    def _configure(self) -> list[str]:
        given = self.config.read_text() if self.config else ""
        # Of two settings with one name the later counts, but two folders are an error.
        lines = [
            _STORE_DIR.sub("", given),
            f"server_name: {_quoted(self.name)}",
            f'listen: "{self.host}:{self.port}"',
            f'http: "{self.host}:{self._monitor_port}"',
            self._cluster,
        ]
        if self.token is not None:
            lines.append(f"authorization {{ token: {_quoted(self.token)} }}")
        if self.user is not None:
            user, password = _quoted(self.user), _quoted(self.password)
            lines.append(f"authorization {{ user: {user}, password: {password} }}")
        if self.tls:
            certificate, key = _quoted(self.tls.certificate), _quoted(self.tls.key)
            files = f"cert_file: {certificate}, key_file: {key}"
            lines.append(f"tls {{ {files}\n{self.tls_options} }}")
        (self.folder / "nats.conf").write_text("\n".join([*lines, self.extra, ""]))
        command = [
            *programs.command("nats-server", self.suite),
            "--config",
            "nats.conf",
        ]
        command += ["--addr", self.host, "--port", str(self.port)]
        if self.jetstream:
            command += ["--jetstream", "--store_dir", os.fspath(self.folder)]
        return command

    def monitor(self, page: str) -> Any:
        """A monitoring page, such as "varz", "connz" or "jsz?streams=1"."""
        connection = HTTPConnection(self.host, self._monitor_port, timeout=5)
        try:
            connection.request("GET", "/" + page)
            return json.load(connection.getresponse())
        finally:
            connection.close()


class NatsCluster(Service):
    """`size` servers, each made with `options`."""

    def __init__(self, folder: Path, size: int = 3, **options: Any) -> None:
        names = [f"nats{number}" for number in range(size)]
        self.servers = [NatsServer(folder / n, name=n, **options) for n in names]
        ports = [server._reserve_port() for server in self.servers]
        host = self.servers[0].host
        routes = json.dumps([f"nats://{host}:{port}" for port in ports])
        for server, port in zip(self.servers, ports):
            server._cluster = (
                f'cluster {{ name: fleet, listen: "{host}:{port}", routes: {routes} }}'
            )

    @property
    def urls(self) -> list[str]:
        return [server.url for server in self.servers]

    def start(self) -> None:
        """Starts those that are down, and waits until all have joined JetStream."""
        is_new = not any((each.folder / "jetstream").exists() for each in self.servers)
        for server in self.servers:
            server.start()
        if self.servers[0].jetstream:
            if is_new:
                self._retry_until_all_are_peers()
            # After a restart, a leader may report a working peer as not current for
            # ever.
            is_ready = self._is_whole if is_new else self._all_name_one_leader
            wait_until(is_ready, lambda: "the cluster has not formed")

    def _retry_until_all_are_peers(self) -> None:
        """On a busy machine, one first election in forty leaves a server out for good."""
        for _ in range(3):
            self.leader()
            deadline = time.monotonic() + 3
            while time.monotonic() < deadline:
                if self._is_whole():
                    return
                time.sleep(0.01)
            self.kill()
            for server in self.servers:
                shutil.rmtree(server.folder / "jetstream")
                server.start()

    def _all_name_one_leader(self) -> bool:
        named = [group.get("leader") for _, group in self._groups(None)]
        return len(named) == len(self.servers) and len(set(named)) == 1 and all(named)

    def _is_whole(self) -> bool:
        for server, group in self._groups(None):
            if group.get("leader") == server.name:
                current = [
                    peer for peer in group.get("replicas", []) if peer["current"]
                ]
                return len(current) == len(self.servers) - 1
        return False

    def _groups(self, stream: str | None) -> Iterator[tuple[NatsServer, Any]]:
        """What each server that answers knows of the stream's group, or JetStream's."""
        for server in self.servers:
            try:
                state = server.monitor("jsz?streams=1")
            except OSError:
                continue
            if stream is None:
                yield server, state.get("meta_cluster", {})
            for account in state.get("account_details", []):
                for detail in account.get("stream_detail", []):
                    if detail["name"] == stream:
                        yield server, detail.get("cluster", {})

    def leader(self, stream: str | None = None) -> NatsServer:
        """The leader of `stream`, or of JetStream itself. Waits out an election."""
        found: list[NatsServer] = []

        def elected() -> bool:
            groups = self._groups(stream)
            found[:] = [s for s, group in groups if group.get("leader") == s.name]
            return len(found) == 1

        wait_until(elected, lambda: f"{stream or 'JetStream'} has no leader")
        return found[0]

    def stop(self) -> None:
        for server in self.servers:
            server.stop()

    def kill(self) -> None:
        for server in self.servers:
            server.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        for server in self.servers:
            server.close()
