"""For the checks in this folder, which each interpreter runs against $NATS_URL."""

import os
from binascii import hexlify

from perdure import PENDING, ActorSystem
from perdure.nats import NatsClient, NatsJournal, NatsSnapshotStore
from perdure.persistence import MAX_SEQUENCE_NR as MAX
from perdure.persistence import PersistenceExtensionId, PersistentActor, PersistentRepr
from perdure.toolbox import Toolbox


def fresh_name():
    return "n" + hexlify(os.urandom(6)).decode()


def events(*numbers, name="p", writer=""):
    return [PersistentRepr(name, n, "e%d" % n, writer_uuid=writer) for n in numbers]


class LoggingToolbox(Toolbox):
    def __init__(self):
        super().__init__()
        self.logged = []

    def log(self, text, error=None):
        self.logged.append(text if error is None else "%s: %r" % (text, error))


class Member:
    """A system with a client and both stores. It runs only while it is waited on."""

    def __init__(self, namespace=None, url=None, local=None, stores=None, **options):
        self.namespace = namespace or fresh_name()
        self.system = ActorSystem(LoggingToolbox())
        self.logged = self.system.toolbox.logged
        self.client = NatsClient(self.system, url or os.getenv("NATS_URL"), **options)
        stores = stores or {}
        self.journal = NatsJournal(self.client, self.namespace, **stores)
        self.snapshots = NatsSnapshotStore(self.client, self.namespace, **stores)
        own = local or self
        self.system.register_extension(
            PersistenceExtensionId(own.journal, own.snapshots)
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.system.shutdown()

    def until(self, condition):
        end_ms = self.system.toolbox.now_ms() + 60_000
        while not condition():
            assert self.system.toolbox.now_ms() < end_ms, self.logged
            self.system.run_for(1)

    def wait(self, future):
        self.until(lambda: future.poll() is not PENDING)
        return future.poll()

    def ask(self, ref, message):
        return self.wait(ref.ask(message, 60_000))

    def payloads(self, name="p"):
        replay = self.journal.replay_messages(name, 1, MAX, MAX)
        return [event.payload for event in self.wait(replay)]

    def stored(self, store):
        """How many messages the store's stream holds."""
        stream = store._stream
        return self.wait(store._run(stream.api("STREAM.INFO")))["state"]["messages"]


class Tally(PersistentActor):
    """Keeps what it is told, and answers with all of it."""

    persistence_id = "p"

    def __init__(self, failures=None, retention=None):
        self.kept = []
        self.failures = failures
        self.retention = retention

    def receive_command(self, command):
        if command == "read":
            self.reply(list(self.kept))
        elif type(command) in (int, str):
            self.persist(command, self.stored)

    def stored(self, event):
        self.kept.append(event)
        self.reply(len(self.kept))

    def receive_recover(self, event):
        self.kept.append(event)

    def snapshot_state(self):
        return self.kept

    def receive_snapshot(self, snapshot):
        self.kept = snapshot.data

    def on_persist_failure(self, error, event):
        self.failures.append(error)

    def on_recovery_failure(self, error):
        self.failures.append(error)
