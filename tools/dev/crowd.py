"""Many nodes of a fleet in one CPython process, each with its own NATS connection."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

from dev.environment import ROOT
from perdure import nats
from perdure.actor.system import ActorSystem
from perdure.cluster import ClusterExtensionConfig, ClusterExtensionId
from perdure.future import PENDING, Future
from perdure.persistence import PersistenceExtensionId
from perdure.remote import RemoteExtensionId
from perdure.toolbox import Toolbox

SERVER_CONFIG = ROOT / "firmware/servers/nats.conf"
KEY = "a key of 16 bytes"


class _Recorder(Toolbox):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def log(self, text: str, error: BaseException | None = None) -> None:
        self.lines.append(text if error is None else f"{text}: {error!r}")


class Node:
    """Built by hand, as docs/nats.md shows. `config` goes to the cluster."""

    def __init__(
        self,
        servers: list[str],
        name: str,
        *,
        key: str = KEY,
        token: str | None = None,
        replicas: int = 1,
        cluster_name: str = "farm",
        **config: Any,
    ) -> None:
        toolbox = _Recorder()
        self.name, self.log = name, toolbox.lines
        system = self.system = ActorSystem(toolbox)
        client = self.nats = nats.NatsClient(system, servers, token, name=name)
        journal = nats.NatsJournal(client, replicas=replicas)
        snapshots = nats.NatsSnapshotStore(client, replicas=replicas)
        system.register_extension(PersistenceExtensionId(journal, snapshots))
        transport = nats.NatsTransport(client, name)
        system.register_extension(RemoteExtensionId(transport, key=key.encode()))
        config.setdefault("placement_lock", nats.NatsPlacementLock(client))
        self.provider = nats.NatsProvider(client, replicas)
        settings = ClusterExtensionConfig(cluster_name, name, **config)
        self.cluster = system.cluster = system.register_extension(
            ClusterExtensionId(settings, self.provider)
        )


class Crowd:
    """A set of nodes, which run only while one of its methods is waiting."""

    def __init__(self, servers: list[str], **defaults: Any) -> None:
        self._servers, self._defaults = servers, defaults
        self._loop = asyncio.new_event_loop()
        self._tasks: dict[Node, asyncio.Task[None]] = {}
        self.nodes: list[Node] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for node in self.nodes:
            self.kill(node)
        self._loop.close()

    def add(self, name: str, **options: Any) -> Node:
        node = Node(self._servers, name, **self._defaults | options)
        self.nodes.append(node)
        self.resume(node)
        return node

    def members(self, names: Iterable[str], **options: Any) -> list[Node]:
        """Starts them all at once, and waits until each knows the others."""
        nodes = [self.add(name, **options) for name in names]
        self.results([node.cluster.start_member() for node in nodes])
        named = {node.name for node in nodes}
        self.run_until(lambda: all(named <= set(n.cluster.members()) for n in nodes))
        return nodes

    def clients(self, names: Iterable[str], **options: Any) -> list[Node]:
        nodes = [self.add(name, **options) for name in names]
        self.results([node.cluster.start_client() for node in nodes])
        return nodes

    def pause(self, node: Node) -> None:
        """Stops running a node but leaves its connection open, as a power cut does."""
        if task := self._tasks.pop(node, None):
            task.cancel()
            self._loop.run_until_complete(asyncio.wait([task]))
            if not task.cancelled():
                task.result()

    def resume(self, node: Node) -> None:
        self._tasks[node] = self._loop.create_task(node.system.run())

    def kill(self, node: Node) -> None:
        self.pause(node)
        node.nats.close()

    def run_for(self, seconds: float) -> None:
        self._loop.run_until_complete(asyncio.sleep(seconds))

    def run_until(self, done: Callable[[], object], seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() > deadline:
                raise TimeoutError(f"it did not happen within {seconds} s")
            self.run_for(0.005)

    def result(self, future: Future[Any]) -> Any:
        self.run_until(lambda: future.poll() is not PENDING)
        return future.poll()

    def results(self, futures: list[Future[Any]]) -> list[Any]:
        return [self.result(future) for future in futures]
