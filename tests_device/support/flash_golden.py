"""The golden image of each format version, and what they hold. None may ever change."""

import io

from perdure import codec
from support.flash_model import LATEST, MAX, finish

STORE_ID = 0xC0FFEE42
BLOCK_COUNT = 20
WIDE = 1 << 40


class Reading:
    def __init__(self, litres, valve):
        self.litres = litres
        self.valve = valve

    def __eq__(self, other):
        return type(other) is Reading and self.__dict__ == other.__dict__


def pattern(length):
    return bytes(at * 7 % 251 for at in range(length))


def plain(number, payload, writer="first"):
    return number, payload, writer, "", 0, None


# By id: the highest number, deleted_to, events and snapshots. An event is its number,
# payload, writer, manifest, timestamp and metadata; a snapshot its number, data,
# timestamp and metadata.
CONTENTS = {
    "meter": (
        300,
        170,
        [
            plain(at, Reading(at, at % 2 == 0), "boot %d" % (at // 80))
            for at in range(171, 301)
        ],
        [(100, Reading(100, True), 1100, None), (300, pattern(5000), 1300, {"v": 2})],
    ),
    "archive": (4, 0, [plain(at, pattern(1500 * at)) for at in range(1, 5)], []),
    "vanne é水": (
        WIDE + 1,
        0,
        [
            (1, None, "first", "valve/2", 1_700_000_000_000, {"by": ("app", 1)}),
            plain(7, [True, -(2**70), 0.5, "é\n", b"\xff" * 20]),
            plain(WIDE, (1, {2: ()})),
            plain(WIDE + 1, "last", ""),
        ],
        [],
    ),
    "plumless": (1, 0, [plain(1, "one CRC-32")], []),
    "buckeroo": (1, 0, [plain(1, "for both names")], []),
    "emptied": (120, 120, [], []),
    "only a snapshot": (0, 0, [], [(9, "state", 5, None)]),
}
# In version 2, the events of "meter" up to this one are expendable.
EXPENDABLE_TO = 200


class registered_classes:
    def __enter__(self):
        codec.register(Reading, "golden.Reading", version=2)

    def __exit__(self, *outcome):
        codec.unregister(Reading)


def image(path="flash/golden-v1.zlib"):
    with open(__file__[: -len("support/flash_golden.py")] + path, "rb") as file:
        packed = file.read()
    try:
        import deflate
    except ImportError:
        import zlib

        return zlib.decompress(packed)
    return deflate.DeflateIO(io.BytesIO(packed), deflate.ZLIB).read()


def contents(store, name):
    """What a store holds of an id, in the shape of CONTENTS."""
    journal, snapshots = store.journal, []
    found = finish(store.snapshots.load_snapshot(name, LATEST))
    while found:
        about = found.metadata
        row = about.sequence_nr, found.data, about.timestamp, about.metadata
        snapshots.insert(0, row)
        found = finish(store.snapshots.load_snapshot(name, LATEST.limit(row[0] - 1)))
    events = [
        (e.sequence_nr, e.payload, e.writer_uuid, e.manifest, e.timestamp, e.metadata)
        for e in finish(journal.replay_messages(name, 1, MAX, MAX))
    ]
    highest = finish(journal.highest_sequence_nr(name))
    return highest, finish(journal.deleted_to(name)), events, snapshots
