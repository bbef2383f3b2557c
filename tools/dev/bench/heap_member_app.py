"""A member of a gossip cluster. It is the main.py of `heap_lives.Member`."""

import perdure
from perdure.persistence import PersistentActor


class Log(PersistentActor):
    snapshot_fields = ("entries",)
    entries = 0

    def __init__(self, identity: str) -> None:
        self.persistence_id = identity

    def receive_recover(self, entry: bytes) -> None:
        self.entries += 1

    def on_recovery_completed(self) -> None:
        print("recovered", self.entries)

    def receive_command(self, command: object) -> None:
        if isinstance(command, bytes):
            self.persist(command, self.on_stored)
            return
        self.reply(self.entries)
        if command == "fail":
            raise ValueError("on purpose")

    def on_stored(self, entry: bytes) -> None:
        self.receive_recover(entry)
        self.reply(self.entries)


class Operator(perdure.Actor):
    def __init__(self, identity: str) -> None:
        pass

    def receive(self, message: object) -> None:
        cluster = self.system.cluster
        if message == "members":
            self.reply(len(cluster.members()))
        elif message == "stop":
            self.system.shutdown()
        elif self.sender:
            # Any other message is an identity, to which this member makes a request.
            self.system.pipe(cluster.request("echo", message, message), self.sender)


perdure.boot(
    {"log": Log, "operator": Operator}, {"log": lambda _: "board"}
).run_forever()
print("stopped")
