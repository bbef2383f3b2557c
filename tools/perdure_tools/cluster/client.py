"""A laptop's membership of a cluster as a client, driven from plain blocking code."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from perdure.actor.system import ActorSystem
from perdure.cluster import ClusterError, ClusterExtension
from perdure.device.network import connect_nats, join_cluster
from perdure.device.schema import is_key
from perdure.device.sections import ClusterSettings, NatsSettings
from perdure.device.settings import (
    FILE_NAME,
    SECRETS_FILE_NAME,
    Settings,
)
from perdure.future import PENDING, Future
from perdure.nats import JetStreamError, NatsAuthError
from perdure.remote import RemoteError
from perdure.toolbox import Toolbox
from perdure_tools.errors import CommandError
from perdure_tools.journal.payloads import Instance
from perdure_tools.settings import read_settings
from perdure_tools.terminal import complain

KEY_VARIABLE = "PERDURE_CLUSTER_KEY"


class ClientSettings(ClusterSettings):
    nats: NatsSettings | None = None
    folder: Path


def client_settings(
    folder: Path,
    name: str | None,
    seeds: list[str],
    serial: str | None,
    servers: Sequence[str] = (),
) -> ClientSettings:
    """The app's settings, adapted for a client. The other arguments override them."""
    if not folder.is_dir():
        raise CommandError(f"there is no folder {folder}")
    settings = read_settings(folder, to_boot=False)
    own = ClientSettings()
    vars(own).update(vars(settings.cluster or own), folder=folder)
    if not name and not settings.cluster:
        raise CommandError(
            f'there is no "cluster" in {folder.absolute() / FILE_NAME}. Give the app\'s '
            "folder with --app, or --name and --seed or --server."
        )
    own.name = name or own.name
    own.key = os.environ.get(KEY_VARIABLE) or own.key
    if own.key is None:
        raise CommandError(
            f'the cluster\'s key is missing. Put {{"cluster": {{"key": "..."}}}} in '
            f"{folder / SECRETS_FILE_NAME}, or set {KEY_VARIABLE}."
        )
    if any("\ud800" <= letter <= "\udfff" for letter in own.key) or not is_key(own.key):
        raise CommandError(f"{KEY_VARIABLE} must be text of 16 to 256 bytes")
    own.client = True
    if servers or (settings.nats and not seeds and not serial):
        own.nats = settings.nats or NatsSettings()
        own.nats.servers = list(servers) or own.nats.servers
        return own
    if own.uart is not None and not serial and not seeds:
        raise CommandError("this app's cluster is on a UART: give --serial PORT")
    own.seeds = seeds or own.seeds
    if not own.seeds and not serial:
        raise CommandError(f'{FILE_NAME} has no "seeds": give --seed HOST:PORT')
    own.uart, own.port = serial, None
    # The app's own "host" is a board's. No port is opened to a network needlessly.
    is_local = all(_is_loopback(seed.partition(":")[0]) for seed in own.seeds)
    own.host = "127.0.0.1" if is_local else ClusterSettings.host
    return own


def _is_loopback(host: str) -> bool:
    is_number = not host.strip("0123456789.")
    return host == "localhost" or is_number and host.startswith("127.")


class _Toolbox(Toolbox):
    def log(self, text: str, error: BaseException | None = None) -> None:
        # The cluster's own lines repeat what its futures say, and those are reported.
        if not text.startswith("cluster: "):
            complain(text if error is None else f"{text}: {error!r}")


class Client:
    def __init__(self, system: ActorSystem, timeout_s: float) -> None:
        self.system = system
        self.cluster: ClusterExtension = system.cluster
        self.timeout_ms = math.ceil(timeout_s * 1000)

    def run_until(self, done: Callable[[], object], seconds: float = math.inf) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() >= deadline:
                return False
            self.system.run_for(5)
        return True

    def wait(self, future: Future[Any]) -> Any:
        """For the cluster's futures, each of which has a deadline of its own."""
        try:
            self.run_until(lambda: future.poll() is not PENDING)
        except ClusterError as error:
            raise CommandError(str(error))
        return future.poll()

    def request(self, kind: str, identity: str, message: object) -> Any:
        return self.wait(self.cluster.request(kind, identity, message, self.timeout_ms))


@contextlib.contextmanager
def connect(
    own: ClientSettings, timeout_s: float, all_members: bool = True
) -> Iterator[Client]:
    """Join as a client. On NATS it learns of only one member, unless `all_members`."""
    system, settings = ActorSystem(_Toolbox()), Settings()
    settings.cluster, settings.nats = own, own.nats
    try:
        try:
            if own.nats:
                connect_nats(system, settings, f"{own.folder}/")
            join_cluster(system, settings)
        except (ClusterError, RemoteError, ValueError) as error:
            raise CommandError(str(error))
        # The app's registered classes are unknown here, so they are shown as data.
        system.remoting.rebuild_class = Instance
        client, joined = Client(system, timeout_s), system.cluster.core.starting
        if own.nats:
            _wait_for_nats(client, joined, timeout_s)
            if all_members:
                followed = system.cluster.core.provider.follow_all_members()
                _wait_for_nats(client, followed, timeout_s)
        elif not client.run_until(lambda: joined.poll() is not PENDING, timeout_s):
            raise CommandError(
                f"no answer from {own.uart or ', '.join(own.seeds)} in {timeout_s:g} s. "
                f"Is a member up there, in the cluster {own.name!r} and with this key?"
            )
        yield client
    finally:
        system.shutdown()


def _wait_for_nats(client: Client, joined: Future[None], timeout_s: float) -> None:
    provider = client.system.cluster.core.provider

    def is_refused() -> bool:
        errors = client.system.nats.error, provider.trouble
        return any(isinstance(e, NatsAuthError | JetStreamError) for e in errors)

    client.run_until(lambda: joined.poll() is not PENDING or is_refused(), timeout_s)
    if joined.poll() is PENDING:
        why = client.system.nats.error or provider.trouble or "no member answered"
        raise CommandError(f"cannot join through NATS: {why}")
