"""The bytes of docs/nats-format.md, as the official client sees and writes them.

Streams that hold these exist: if a test here fails, the library has to change.
"""

import asyncio

import nats
from on_nats.nats_support import MAX, Member

from perdure.persistence import (
    PersistentRepr,
    SnapshotMetadata,
    SnapshotSelectionCriteria,
)

ID = "a.é"
JOURNAL, SNAPSHOTS = "perdure.journal.a=2E=C3=A9", "perdure.snapshots.a=2E=C3=A9"


def message(magic, *parts):
    return magic + b"\x01" + b"RANDOM!!" + bytes.fromhex(" ".join(parts))


def numbers(*values):
    return " ".join("%016x" % value for value in values)


CLAIM = message(b"PDJ", numbers(0, 0, 0), "00000000 0001 0000 77")
EVENTS = message(
    b"PDJ",
    numbers(0, 2, 0),
    "00000002 0001 0001 77 77",
    "00000001 00000000 07",
    "00000002 00000007 6178 84 6177 616d 05 f5",
)
DELETION = message(b"PDJ", numbers(2, 2, 1), "00000000 0001 0001 77 77")
BAR = message(b"PDJ", numbers(3, 0, 0), "ffffffff 0001 0000 78")
SNAPSHOT = message(b"PDS", numbers(2, 9, 2), "00000001 f6 6173")
KEEPER = message(b"PDS", numbers(0, 0, 2), "00000000")

WRITTEN = [
    PersistentRepr(ID, 1, 7, writer_uuid="w"),
    PersistentRepr(
        ID, 2, "x", writer_uuid="w", manifest="m", timestamp=5, metadata=True
    ),
]


def with_nats_py(server, work):
    async def connected():
        client = await nats.connect(server.url)
        try:
            return await work(client.jetstream())
        finally:
            await client.close()

    return asyncio.run(connected())


def test_what_is_written_has_the_documented_bytes(nats_server):
    def last(kind, subject):
        found = with_nats_py(
            nats_server, lambda js: js.get_last_msg("perdure-" + kind, subject)
        )
        fence = found.headers["Nats-Expected-Last-Subject-Sequence"]
        return int(fence), found.data[:4] + b"RANDOM!!" + found.data[12:]

    with Member("perdure", nats_server.url) as m:
        m.wait(m.journal.claim_writer(ID, "w"))
        assert last("journal", JOURNAL) == (0, CLAIM)
        m.wait(m.journal.write_messages(WRITTEN))
        assert last("journal", JOURNAL) == (1, EVENTS)
        m.wait(m.journal.delete_messages_to(ID, 1))
        assert last("journal", JOURNAL) == (2, DELETION)
        m.wait(m.snapshots.save_snapshot(SnapshotMetadata(ID, 2, 9), "s"))
        assert last("snapshots", SNAPSHOTS) == (0, SNAPSHOT)
        m.wait(m.snapshots.delete_snapshot(SnapshotMetadata(ID, 2)))
        assert last("snapshots", SNAPSHOTS) == (1, KEEPER)


def test_the_documented_bytes_are_read(nats_server):
    async def fill(js):
        for kind in "journal", "snapshots":
            await js.add_stream(name="perdure-" + kind, subjects=[f"perdure.{kind}.*"])
        for data in CLAIM, EVENTS, DELETION, BAR:
            await js.publish(JOURNAL, data)
        for data in SNAPSHOT, KEEPER:
            await js.publish(SNAPSHOTS, data)

    with_nats_py(nats_server, fill)
    with Member("perdure", nats_server.url) as m:
        (event,) = m.wait(m.journal.replay_messages(ID, 1, MAX, MAX))
        assert (event, event.timestamp, event.metadata) == (WRITTEN[1], 5, True)
        m.wait(m.journal.write_messages([PersistentRepr(ID, 3, 0, writer_uuid="x")]))
        snapshot = m.wait(m.snapshots.load_snapshot(ID, SnapshotSelectionCriteria()))
        assert (snapshot.metadata, snapshot.data) == (SnapshotMetadata(ID, 2, 9), "s")
