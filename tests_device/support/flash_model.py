"""A model of what a FlashStore should hold, seeded traffic for both, and shortcuts."""

from perdure import PENDING
from perdure.flash import FlashStore
from perdure.persistence import MAX_SEQUENCE_NR as MAX
from perdure.persistence import (
    JournalFull,
    PersistentRepr,
    SnapshotError,
    SnapshotMetadata,
    SnapshotSelectionCriteria,
)
from perdure.testkit.nor_flash import SimulatedFlash

LATEST = SnapshotSelectionCriteria.latest()


class Dice:
    """A seeded random generator that gives the same numbers on every interpreter."""

    def __init__(self, seed):
        self._state = seed * 7919 % 65_536
        self._carry = seed % 15_000 + 1

    def below(self, limit):
        self._carry, self._state = divmod(15_288 * self._state + self._carry, 65_536)
        return (self._state + 65_536 * self._carry) % limit

    def choice(self, options):
        return options[self.below(len(options))]

    def bytes(self, length):
        pattern = bytes(self.below(256) for _ in range(min(length, 7)))
        return (pattern * (length // 7 + 1))[:length]


def finish(future):
    for _ in range(100_000):
        value = future.poll()
        if value is not PENDING:
            return value
    raise AssertionError("a future never completes")


class WriteOnceFlash(SimulatedFlash):
    """Asserts that no write needs a bit to go from 0 to 1, which only an erase does."""

    def writeblocks(self, block, data, offset):
        rest = bytes(data).lstrip(b"\xff")
        start = block * self.block_size + offset + len(data) - len(rest)
        rest = rest.rstrip(b"\xff")
        beneath = self._load(start, len(rest))
        if beneath.strip(b"\xff"):
            wanted = int.from_bytes(rest, "big")
            kept = int.from_bytes(beneath, "big") & wanted == wanted
            assert kept, "a 0 was to become a 1 in block %d" % block
        super().writeblocks(block, data, offset)


def fresh(block_count=16, **options):
    flash = WriteOnceFlash(block_count, **options)
    return flash, FlashStore(flash, flash.program_size)


def copy_of(flash, seed=0):
    copy = WriteOnceFlash(flash.block_count, flash.block_size, flash.program_size, seed)
    copy._blocks = [bytearray(block) for block in flash._blocks]
    copy._marginal = list(flash._marginal)
    return copy


def events(name, first, payloads, writer="writer"):
    return [
        PersistentRepr(name, first + at, payload, writer_uuid=writer)
        for at, payload in enumerate(payloads)
    ]


def highest(store, name):
    return finish(store.journal.highest_sequence_nr(name))


def write(store, name, *payloads, writer="writer"):
    batch = events(name, highest(store, name) + 1, payloads, writer)
    finish(store.journal.write_messages(batch))


def replay(store, name, first=1, last=MAX):
    found = finish(store.journal.replay_messages(name, first, last, MAX))
    return [event.payload for event in found]


def delete(store, name, last=MAX):
    finish(store.journal.delete_messages_to(name, last))


def save(store, name, number, data):
    finish(store.snapshots.save_snapshot(SnapshotMetadata(name, number, 1), data))


def load(store, name, ceiling=MAX):
    snapshot = finish(store.snapshots.load_snapshot(name, LATEST.limit(ceiling)))
    return snapshot and (snapshot.metadata.sequence_nr, snapshot.data)


def churn(store, count, size=1000):
    """Push `count` events through the log, leaving none of them live."""
    for done in range(count):
        write(store, "churn", bytes(size))
        if done % 4 == 3:
            delete(store, "churn")
    delete(store, "churn")


def fill_up(store, name, size):
    """Write until the store is full. Returns the error."""
    try:
        while True:
            write(store, name, bytes(size))
    except JournalFull as error:
        return error


def locate(flash, marker):
    """The block and offset of the only copy of some bytes."""
    found, size = [], flash.block_size
    # Block by block, since a used heap may have no hole for the whole image.
    for block in range(flash.block_count):
        data = bytes(flash._load(block * size, size))
        found += [(block, data.find(marker))] * data.count(marker)
    assert len(found) == 1, found
    return found[0]


def overwrite(flash, block, offset, data):
    """Change bytes as no program could."""
    flash._blocks[block][offset : offset + len(data)] = data


def head_of(store):
    """The block that takes the next record, and the offset where that goes."""
    head = store.engine.queue.mounted().head
    return head.block, head.end


# An id's state: highest, deleted_to, (number, writer, payload)s, (number, data)s.
EMPTY = (0, 0, (), ())


def observe(store, name):
    """An id's state, read as an actor reads it: a few events a call."""
    journal = store.journal
    stored, snapshots = [], []
    while True:
        first = stored[-1][0] + 1 if stored else 1
        batch = finish(journal.replay_messages(name, first, MAX, 16))
        stored += [(e.sequence_nr, e.writer_uuid, e.payload) for e in batch]
        if len(batch) < 16:
            break
    snapshot = load(store, name)
    while snapshot:
        snapshots.insert(0, snapshot)
        snapshot = load(store, name, snapshot[0] - 1)
    deleted_to = finish(journal.deleted_to(name))
    return highest(store, name), deleted_to, tuple(stored), tuple(snapshots)


class Traffic:
    """Seeded operations on several ids, which keep about `budget` bytes live.

    With `history`, the first id's events are made expendable rather than deleted.
    """

    def __init__(
        self, seed, budget, names=("meter", "valve", "door", "é" * 100), history=False
    ):
        self.dice = Dice(seed)
        self.budget = budget
        self.model = {name: EMPTY for name in names}
        self._names = names
        self._history = history
        self._expendable_to = self.evictions = 0
        self._writer = "first"

    def _weight(self, name):
        _, _, stored, snapshots = self.model[name]
        if name == self._names[0]:
            stored = tuple(row for row in stored if row[0] > self._expendable_to)
        return sum(len(row[-1]) + 24 for row in stored + snapshots)

    def plan(self):
        """An id, its state after the operation, and the operation."""
        dice = self.dice
        name = self._names[min(dice.below(len(self._names)) for _ in "ab")]
        kind = dice.below(20)
        if self._history and dice.below(3):
            name, kind = self._names[0], dice.choice((0, 0, 0, 16))
        if sum(self._weight(each) for each in self._names) > self.budget:
            name, kind = max(self._names, key=self._weight), 16 + dice.below(4)
        top, deleted_to, stored, snapshots = self.model[name]
        if kind < 14:
            if not dice.below(12):
                self._writer = "writer %d" % dice.below(1000)
            first = top + 1 + (0 if dice.below(15) else dice.choice((1, 40, 1 << 33)))
            sizes = (0, 5, 32, 32, 32, 200, 490, 700, 1500, min(self.budget // 2, 9000))
            count = dice.choice((1, 1, 1, 1, 1, 2, 3, 12))
            sizes = sizes[: 10 if count == 1 else 8 if count < 12 else 5]
            payloads = [dice.bytes(dice.choice(sizes)) for _ in range(count)]
            batch = events(name, first, payloads, self._writer)
            stored += tuple((e.sequence_nr, e.writer_uuid, e.payload) for e in batch)
            state = first + count - 1, deleted_to, stored, snapshots
            return name, state, lambda s: s.journal.write_messages(batch, top)
        if kind < 16:
            number = max(top - dice.choice((0, 0, 0, 3)), 0)
            data = dice.bytes(dice.choice((8, 100, 1000, min(self.budget // 2, 5000))))
            kept = [row for row in snapshots if row[0] != number] + [(number, data)]
            state = top, deleted_to, stored, tuple(sorted(kept))
            about = SnapshotMetadata(name, number, 1)
            return name, state, lambda s: s.snapshots.save_snapshot(about, data)
        if kind < 18:
            last = dice.choice(stored + stored[-1:] * 2)[0] if stored else top
            if self._history and name == self._names[0] and dice.below(60):
                last = self._expendable_to = max(last, self._expendable_to)
                state = self.model[name]
                return name, state, lambda s: s.journal.mark_expendable(name, last)
            stored = tuple(row for row in stored if row[0] > last)
            state = top, max(deleted_to, last), stored, snapshots
            return name, state, lambda s: s.journal.delete_messages_to(name, last)
        high = dice.choice(snapshots)[0] if snapshots else 0
        low = dice.choice((0, 0, high))
        criteria = SnapshotSelectionCriteria(high, MAX, low)
        kept = tuple(row for row in snapshots if not low <= row[0] <= high)
        state = top, deleted_to, stored, kept
        return name, state, lambda s: s.snapshots.delete_snapshots(name, criteria)

    def run(self, store, planned=None):
        """Apply an operation to the store and the model. False if there was no room."""
        name, state, operation = planned or self.plan()
        try:
            finish(operation(store))
        except (JournalFull, SnapshotError) as error:
            if "no room" not in str(error):
                raise
            before = self.model[name]
            deletion = state[1] > before[1] or len(state[3]) < len(before[3])
            assert not deletion, error
            return False
        self.model[name] = state
        if self._history:
            first = self._names[0]
            deleted_to = finish(store.journal.deleted_to(first))
            self.evictions += deleted_to > self.model[first][1]
            self.model[first] = self._evicted(first, self.model[first], deleted_to)
        return True

    def _evicted(self, name, state, deleted_to):
        """The state without its events up to `deleted_to`, if those are expendable."""
        if name != self._names[0] or not state[1] < deleted_to <= self._expendable_to:
            return state
        kept = tuple(row for row in state[2] if row[0] > deleted_to)
        return state[0], deleted_to, kept, state[3]

    def expect(self, store, name, *states):
        """The id's state in the store, which must be one of these."""
        found = observe(store, name)
        assert any(found == self._evicted(name, x, found[1]) for x in states), name
        return found

    def check(self, store):
        for name in self.model:
            self.expect(store, name, self.model[name])
