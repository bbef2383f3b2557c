"""A persistent actor that tests can steer and observe."""

from perdure import failed, ready
from perdure.persistence import (
    InMemoryJournal,
    JournalResponse,
    PersistentActor,
    PersistentRepr,
    Retention,
    SequenceMismatch,
    SnapshotMetadata,
    SnapshotResponse,
    SnapshotSelectionCriteria,
)
from perdure.testkit import Rig


def new_rig(seed=0, flash=None, **settings):
    return Rig(seed, flash, quiet=True, **settings)


class ClaimingJournal(InMemoryJournal):
    """A shared journal with only `claim_writer`, as the manual of 0.2.0 describes it."""

    shared = True

    def __init__(self):
        super().__init__()
        self.claims = {}

    def claim_writer(self, persistence_id, writer_uuid):
        self.claims[persistence_id] = writer_uuid
        return self.deleted_to(persistence_id)

    def write_messages(self, messages, after=None):
        for event in messages:
            writer = event.writer_uuid
            if self.claims.get(event.persistence_id, writer) != writer:
                return failed(SequenceMismatch("claimed by another"))
        return super().write_messages(messages, after)


class FencedJournal(ClaimingJournal):
    """A shared journal with the whole contract, which replays one event at a time."""

    def claimed_by(self, persistence_id):
        return ready(self.claims.get(persistence_id, ""))

    def replay_batch(self, persistence_id, first, last, max):
        return self.replay_messages(persistence_id, first, last, min(max, 1))


class Clerk(PersistentActor):
    """Raises an exception, runs a function on itself, and notes anything else."""

    def __init__(self, seen, persistence_id="p", **attributes):
        self.seen = seen
        self.note = seen.append
        self.persistence_id = persistence_id
        for name in attributes:
            setattr(self, name, attributes[name])

    def receive_command(self, command):
        if isinstance(command, BaseException):
            raise command
        elif isinstance(command, (JournalResponse, SnapshotResponse)):
            self.note(type(command).__name__)
        elif callable(command):
            command(self)
        else:
            self.note(command)

    def receive_recover(self, event):
        self.note(("replayed", event))

    def on_persist_rejected(self, error, event):
        self.note(("rejected", type(error), event))

    def on_persist_failure(self, error, event):
        self.note(("failed", type(error), event))

    def on_recovery_failure(self, error):
        self.note(error)

    def on_snapshot_failure(self, error):
        self.note(("snapshot failed", type(error)))


class SnapshotClerk(Clerk):
    def receive_snapshot(self, snapshot):
        self.note(("snapshot", snapshot.metadata.sequence_nr, snapshot.data))


def clerk(rig, kind=Clerk, name=None, mailbox_size=1024, **attributes):
    seen = []
    return rig.spawn(lambda: kind(seen, **attributes), name, mailbox_size), seen


def persisting(*events):
    """A command that persists each event by itself."""
    return lambda actor: [actor.persist(event, actor.note) for event in events]


def replayed(*events):
    return [("replayed", event) for event in events]


def records(first, last, persistence_id="p"):
    """Events whose payload is their number."""
    return [PersistentRepr(persistence_id, n, n) for n in range(first, last + 1)]


def store_events(rig, count, persistence_id="p"):
    rig.wait(rig.journal.store.write_messages(records(1, count, persistence_id)))


def store_snapshots(rig, *numbers):
    for number in numbers:
        metadata = SnapshotMetadata("p", number, 1000 + number)
        rig.wait(rig.snapshots.store.save_snapshot(metadata, "at %d" % number))


def calls(store, method):
    return [arguments for name, arguments in store.calls if name == method]


def written(rig):
    """The numbers in each call of `write_messages`."""
    writes = calls(rig.journal, "write_messages")
    return [[event.sequence_nr for event in write[0]] for write in writes]


def was_logged(rig, *parts):
    return any(all(part in line for part in parts) for line in rig.toolbox.logged)


class Tally(PersistentActor):
    """Persists and counts its commands. Replies with the count to "count", and with the
    write's outcome to each command that it persists."""

    def __init__(self, retention=None, persistence_id="p"):
        self.retention = retention
        self.persistence_id = persistence_id
        self.count = 0

    def receive_command(self, command):
        if type(command) is str and command == "count":
            self.reply(self.count)
        elif callable(command):
            command(self)
        else:
            self.persist(command, self.on_stored)

    def on_stored(self, event):
        self.receive_recover(event)
        if self.sender:
            self.reply(True)

    def on_persist_rejected(self, error, event):
        self.reply(error)

    def receive_recover(self, event):
        self.count += 1

    def snapshot_state(self):
        return self.count

    def receive_snapshot(self, snapshot):
        self.count = snapshot.data


def tally(rig, *retention, **more):
    return rig.spawn(
        lambda: Tally(Retention(*retention, **more) if retention else None)
    )


def feed(rig, ref, first, last):
    for number in range(first, last + 1):
        ref.tell(number)
        rig.system.run_until_idle()


def snapshot_numbers(rig):
    numbers, criteria = [], SnapshotSelectionCriteria.latest()
    while True:
        found = rig.wait(rig.snapshots.store.load_snapshot("p", criteria))
        if found is None:
            return numbers
        numbers.insert(0, found.metadata.sequence_nr)
        criteria = criteria.limit(numbers[0] - 1)
