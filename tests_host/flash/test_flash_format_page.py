"""Decodes the golden images by docs/flash-format.md, with none of the library's code."""

import struct
from collections import defaultdict, namedtuple
from zlib import crc32

import cbor2
import pytest

from support.flash_golden import (
    BLOCK_COUNT,
    CONTENTS,
    EXPENDABLE_TO,
    STORE_ID,
    Reading,
    image,
)

BEGIN, COMMIT, MORE, CONTINUED, WIDE = 0x400, 0x800, 0x1000, 0x2000, 0x4000
SALT = STORE_ID % 2**29

Label = namedtuple(
    "Label",
    "magic version power position count counter store_id stamp key erases "
    "follower_stamp follower_start ids",
)
Record = namedtuple("Record", "offset end flags tag counter previous note number body")


def holds(data, seed):
    return crc32(data[:-4], seed) == int.from_bytes(data[-4:], "little")


def records_of(block):
    offset = 256
    while True:
        while block[offset : offset + 96] == bytes(96):
            offset += 99
        first, tag, counter, previous, note, number = struct.unpack_from(
            "<HHBHBI", block.ljust(4200), offset
        )
        data = block[offset : offset + first % 1024]
        if not (16 <= len(data) <= 1022 and holds(data, SALT + offset)):
            return
        body = data[12:-4]
        if first & WIDE:
            number, body = number + (int.from_bytes(body[:4], "little") << 32), body[4:]
        end = offset + len(data)
        yield Record(offset, end, first, tag, counter, previous, note, number, body)
        offset = end


class Region:
    def __init__(self, data):
        self.blocks = [data[at : at + 4096] for at in range(0, len(data), 4096)]
        self.labels = {
            at: Label(*struct.unpack_from("<4sBBHHHIIIIIHH", block))
            for at, block in enumerate(self.blocks)
            if holds(block[:40], 0)
        }
        position = max(self.labels, key=lambda at: self.labels[at].stamp)
        self.newest = self.labels[position]
        self.version = self.newest.version
        its_map = self.blocks[position][40 : 128 if self.version == 1 else 127]
        assert holds(its_map, self.newest.stamp)
        layout = "<IIIIHBB32H" if self.version == 1 else "<IHHIHBB32H"
        fields = struct.unpack_from(layout, its_map)
        self.horizon, self.head_key, _, self.digest, unused, free, retired = fields[:7]
        self.head_key += self.horizon * (self.version == 2)
        outside = fields[7 : 7 + free + retired]
        assert set(fields[7 + free + retired :]) == {0xFFFF}
        self.retired = outside[free:]
        self.log = [at for at in range(unused) if at not in outside]
        self.log.sort(key=lambda at: self.labels[at].key)
        self.window = [at for at in self.log if self.labels[at].key >= self.horizon]

    def records(self, positions):
        found = []
        for at in positions:
            start = 256
            if at != self.log[0]:
                before = self.labels[self.log[self.log.index(at) - 1]]
                if before.follower_stamp == self.labels[at].stamp:
                    start = before.follower_start
            found += [x for x in records_of(self.blocks[at]) if x.offset >= start]
        return found

    def committed(self, positions):
        found = self.records(positions)
        while not found[-1].flags & COMMIT:
            found.pop()
        return found


def value(data):
    def untag(item):
        if isinstance(item, cbor2.CBORTag) and item.tag == 27:
            assert tuple(item.value[:2]) == ("golden.Reading", 2)
            return Reading(**item.value[2])
        if isinstance(item, cbor2.CBORTag):
            return tuple(map(untag, item.value))
        if hasattr(item, "items"):
            return {key: untag(each) for key, each in item.items()}
        return list(map(untag, item)) if isinstance(item, (list, tuple)) else item

    return untag(cbor2.loads(data))


def take(body, width):
    """A field that follows its length, and the rest."""
    end = width + int.from_bytes(body[:width], "little")
    return body[width:end], body[end:]


def events_of(items, deleted_to):
    events, writers, size = [], {}, 0
    for number, (note, body) in items.items():
        size += (len(body) + 16) * (number > deleted_to)
        if note & 0x40:
            assert int.from_bytes(body[:8], "little") == events[-1][0]
            body = body[8:]
        if note % 32 == 0:
            writers[number], body = take(body, 1)
        if number > deleted_to:
            details = ["", 0, None]
            if note & 0x80:
                details, body = take(body, 4)
                details = value(details)
            writer = writers[number - note % 32].decode()
            events.append((number, value(body), writer, *details))
    return events, size


def snapshots_of(items, listing):
    if not listing:
        return []
    following, size, top, _, top_number = struct.unpack_from("<IIIIQ", listing)
    snapshots = {}
    for first, last in struct.iter_unpack("<II", listing[24:]):
        for serial in range(first, last + 1):
            body = items[serial][1]
            size -= len(body) + 16
            number, timestamp = struct.unpack_from("<QQ", body)
            extra, data = take(body[16:], 4)
            extra = value(extra) if extra else None
            snapshots[serial] = number, value(data), timestamp, extra
    rows = sorted(snapshots.values(), key=lambda row: row[0])
    assert snapshots[top][0] == top_number == rows[-1][0]
    assert size == 0 and following == max(items) + 1
    return rows


@pytest.fixture(scope="module", params=[1, 2])
def region(request):
    return Region(image(f"flash/golden-v{request.param}.zlib"))


def test_the_format_page_is_enough_to_read_every_event_and_snapshot(region):
    items, pieces = defaultdict(dict), 0
    for record in region.committed(region.log):
        if not record.flags & CONTINUED:
            items[record.tag][record.number], pieces = (record.note, record.body), 1
        elif record.number in items[record.tag]:
            assert record.note == pieces and len(record.body) <= 512
            note, body = items[record.tag][record.number]
            items[record.tag][record.number] = note, body + record.body
            pieces += 1
    states, highest, later_bytes = {}, {}, defaultdict(int)
    for record in region.committed(region.window):
        tag, kind = record.tag - record.tag % 4, record.tag % 4
        if kind == 0:
            later_bytes[tag] += len(record.body) + 16 * (not record.flags & CONTINUED)
        if kind == 2:
            states[tag], later_bytes[tag] = record.body, 0
        if kind in (0, 2):
            highest[tag] = record.number
    found = {}
    for tag, state in states.items():
        flags, length, deleted_to, size = struct.unpack_from("<BBQI", state)
        name, lost = state[14 : 14 + length], flags & 1
        assert bool(flags & 2) == (region.version == 2 and name == b"meter")
        if flags & 2:
            state, (last, its_bytes) = state[:-12], struct.unpack("<QI", state[-12:])
            kept = events_of(items[tag], last)[1]
            assert (last, its_bytes) == (EXPENDABLE_TO, size + later_bytes[tag] - kept)
        if deleted_to + 1 in items[tag]:
            assert items[tag][deleted_to + 1][0] % 32 <= 31 - flags // 4
        assert not lost and tag // 4 == crc32(name) % 2**14 + (name == b"buckeroo")
        events, event_bytes = events_of(items[tag], deleted_to)
        assert event_bytes == size + later_bytes[tag]
        snapshots = snapshots_of(items[tag + 1], state[14 + length :])
        found[name.decode()] = highest[tag], deleted_to, events, snapshots
    assert found == CONTENTS and region.newest.ids == len(found)


def test_headers_indexes_and_trailers_are_as_the_format_page_says(region):
    ends = 0
    for at in region.log:
        block, label = region.blocks[at], region.labels[at]
        assert label[:5] == (b"PRDR", region.version, 12, at, BLOCK_COUNT)
        assert label.store_id == STORE_ID and block[:128] == block[128:256]
        if region.version == 2:
            assert block[127] == 0
            body = b"\xff" * 3840 if at in region.window else block[256:]
            fingerprint = crc32(body).to_bytes(4, "little")[:3]
            assert (
                block[120:123] == fingerprint
                or at not in region.window
                and label.counter
            )
        if at == region.log[-1]:
            assert label.key == region.head_key and block[-8:] == b"\xff" * 8
            break
        runs, end = [], 256
        for record in records_of(block):
            if record.offset > end and runs[-1][0] != 3:
                runs.append((3, end))
            end = record.end
            tag = 3 if record.tag % 4 >= 2 else record.tag
            if not runs or runs[-1][0] != tag:
                runs.append((tag, record.offset))
        index = block[-12 - 4 * len(runs) : -8]
        assert holds(index, SALT) and holds(block[-8:], SALT)
        assert struct.unpack("<HH", block[-8:-4]) == (len(runs), record.end)
        tags, offsets = zip(*runs)
        assert index[:-4] == struct.pack(f"<{2 * len(runs)}H", *tags, *offsets)
        assert not block[record.end : -len(index) - 8].strip(b"\xff")
        ends += record.end
    stamps = sum(region.labels[at].stamp for at in region.log)
    assert region.digest == (65_537 * stamps + ends) % 2**32


def test_the_windows_records_are_chained_as_the_format_page_says(region):
    keys = [region.labels[at].key for at in region.window]
    assert keys == list(range(region.horizon, region.head_key + 1))
    for at in region.window:
        assert next(records_of(region.blocks[at])).counter == region.labels[at].counter
    records = region.records(region.window)
    for before, record in zip(records, records[1:]):
        assert (record.counter - before.counter) % 256 == 1
        assert record.previous == before.tag
        assert bool(record.flags & BEGIN) == bool(before.flags & COMMIT)
        assert bool(record.flags & CONTINUED) == bool(before.flags & MORE)


def test_the_golden_image_has_every_feature_of_the_format(region):
    records = region.records(region.log)
    assert {record.tag % 4 for record in records} == {0, 1, 2, 3}
    assert any(record.flags & WIDE for record in records)
    assert not records[-1].flags & COMMIT, "a torn write"
    assert region.retired == (5,)
    assert region.newest.stamp > 2 * BLOCK_COUNT, "a log that has wrapped"
    every = [x for at in region.log for x in records_of(region.blocks[at])]
    spaced = [b.offset > a.end for a, b in zip(every, every[1:])]
    assert any(spaced) == (region.version == 2), "a spacer"
    assert len(every) > len(records), "a follower whose first records have moved"
