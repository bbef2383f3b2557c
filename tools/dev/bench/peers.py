"""Cluster members under CPython that share one process, each with its own UDP socket."""

from perdure import Actor, ActorSystem, Toolbox
from perdure.cluster import ClusterExtensionConfig, ClusterExtensionId, SeedProvider
from perdure.remote import RemoteExtensionId, UdpTransport


class Echo(Actor):
    def __init__(self, identity: str) -> None:
        pass

    def receive(self, message: object) -> None:
        self.reply(message)


class _SilentToolbox(Toolbox):
    def log(self, text: str, error: BaseException | None = None) -> None:
        pass


class Peer:
    def __init__(
        self, config: ClusterExtensionConfig, key: str, port: int, seed_port: int
    ) -> None:
        self._config, self._key = config, key
        self._port, self._seed_port = port, seed_port
        self.start()

    def start(self) -> None:
        self.system = ActorSystem(_SilentToolbox())
        self._transport = UdpTransport("127.0.0.1", self._port)
        remote = RemoteExtensionId(self._transport, self._key.encode())
        self.system.register_extension(remote)
        seeds = SeedProvider([f"127.0.0.1:{self._seed_port}"])
        self.cluster = self.system.register_extension(
            ClusterExtensionId(self._config, seeds)
        )
        self.cluster.start_member()

    def crash(self) -> None:
        """It tells nobody. Do not run its system again before `start`."""
        self._transport.close()
