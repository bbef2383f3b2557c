"""An app whose heap something else takes for a while, at a seeded moment.

micropython heap_shortage.py FIRST LAST
"""

import gc
import micropython
import sys

from perdure import PENDING, Actor, ActorSystem, AskTimeout, backoff_on_stop
from perdure.flash import FlashStore
from perdure.persistence import (
    CaughtUp,
    Confirmed,
    Forwarded,
    Outbox,
    PersistenceExtensionId,
    PersistentActor,
    Retention,
    WriteRejected,
    follow,
)
from perdure.testkit import SimulatedFlash, VirtualToolbox
from perdure.testkit.virtual_toolbox import Random

# Objects are twice the size on the 64-bit unix port.
SCALE = 2 if sys.maxsize > 2**32 else 1
# More than may recover at once.
NAMES = "a", "b", "c"
PADDING = "x" * 100


class Hog:
    """Takes all the heap there is, but for `spare` bytes."""

    def __init__(self):
        self._chain = self._crumbs = None
        self._spare = []
        self._wanted = False

    def take(self, spare):
        # Use small functions: a large one's frame is on the heap, and would be freed
        # when it returns.
        self._set_aside(spare)
        self._take_blocks()
        self._take_crumbs()
        self._spare.clear()

    def _set_aside(self, spare):
        try:
            for _ in range(spare // 32):
                self._spare.append(bytes(16 * SCALE - 1))
        except MemoryError:
            pass

    def _take_blocks(self):
        for size in 65_536, 4096, 256, 0:
            try:
                while True:
                    self._chain = [self._chain, bytes(size) if size else None]
            except MemoryError:
                pass

    def _take_crumbs(self):
        try:
            while True:
                self._crumbs = self._crumbs, None
        except MemoryError:
            pass

    def take_after(self, jumps, spare):
        """Takes the heap after `jumps` bytecode jumps of whatever code runs next.
        MicroPython runs scheduled callbacks at each jump."""

        def count_down(left):
            if self._wanted and left:
                micropython.schedule(count_down, left - 1)
            elif self._wanted:
                self.take(spare)

        self._wanted = True
        micropython.schedule(count_down, jumps)

    def give_back(self):
        self._wanted = False
        self._crumbs = None
        # Unlink each one, since a stale pointer on the C stack may point at any.
        chain, self._chain = self._chain, None
        while chain:
            following = chain[0]
            chain[0] = chain[1] = None
            chain = following


class Meter(PersistentActor):
    """Events carry rising numbers, so one that is doubled or misplaced shows."""

    count = last = disorder = 0

    def __init__(self, app, name):
        self.app = app
        self.persistence_id = name
        self.store = self.persist_async if app.batches else self.persist

    def receive_command(self, command):
        if command == "read":
            self.reply((self.count, self.disorder))
        elif type(command) is tuple:
            self.store(command, self.stored)

    def on_persist_rejected(self, error, event):
        self.app.rejected += 1

    def pre_restart(self, error):
        self.app.failures += self.base._recovered

    def stored(self, event):
        self.receive_recover(event)
        self.app.acknowledged[self.persistence_id] = self.count
        if self.sender:
            self.reply(event[0])

    def receive_recover(self, event):
        self.disorder += event[0] <= self.last
        self.last = event[0]
        self.count += 1


class FieldsMeter(Meter):
    snapshot_fields = "count", "last", "disorder"


class RetentionMeter(Meter):
    retention = Retention(5)

    def snapshot_state(self):
        return self.count, self.last, self.disorder

    def receive_snapshot(self, snapshot):
        self.count, self.last, self.disorder = snapshot.data


class Clock(Actor):
    def __init__(self, app):
        self.app = app

    def pre_start(self):
        self.start_timer("tick", "tick", 700, repeat=True)

    def receive(self, message):
        self.app.ticks += 1


class Reader(Actor):
    """Notes the last of the first meter's events, and counts the new ones."""

    def __init__(self, app, role):
        self.app, self.role = app, role

    def receive(self, message):
        if type(message) is CaughtUp:
            return
        read = self.app.read[self.role]
        if message.sequence_nr > read[0]:
            read[0] = message.sequence_nr
            read[1] += 1
        if type(message) is Forwarded:
            self.reply(Confirmed(message.sequence_nr))


class App:
    def __init__(self, random):
        self.kind = (Meter, FieldsMeter, RetentionMeter)[random.below(3)]
        self.backoff, self.batches = random.below(2), random.below(3) == 0
        self.readers = random.below(2)
        self.flash = SimulatedFlash(16)
        self.acknowledged = {name: 0 for name in NAMES}
        self.sent = {name: 0 for name in NAMES}
        self.read = {"outbox": [0, 0], "follower": [0, 0]}
        self.ticks = self.rejected = self.failures = 0
        self.asked = []

    def boot(self):
        store = FlashStore(self.flash, self.flash.program_size)
        system = self.system = ActorSystem(VirtualToolbox(quiet=True))
        system.register_extension(
            PersistenceExtensionId(store.journal, store.snapshots)
        )
        self.meters = {name: system.spawn(self._factory(name), name) for name in NAMES}
        system.spawn(lambda: Clock(self))
        if self.readers:
            sink = system.spawn(lambda: Reader(self, "outbox"))
            system.spawn(lambda: Outbox("a", sink, save_every=4), "outbox")
            follow(system, "a", system.spawn(lambda: Reader(self, "follower")))

    def _factory(self, name):
        def meter():
            return self.kind(self, name)

        return backoff_on_stop(meter, 100, 1000) if self.backoff else meter

    def send(self, name, ask=False):
        self.sent[name] += 1
        event = self.sent[name], PADDING
        if ask:
            self.asked.append((event[0], self.meters[name].ask(event, 50_000)))
        else:
            self.meters[name].tell(event)

    def counts(self):
        replies = [self.meters[name].ask("read") for name in NAMES]
        self.system.run_for(5001)
        assert [reply.poll()[1] for reply in replies] == [0] * len(NAMES), "disorder"
        return [reply.poll()[0] for reply in replies]


class Thief(Actor):
    """Takes the heap in one of its turns, and gives it back some turns later."""

    def __init__(self, hog, spare, turns):
        self.hog, self.spare, self.last = hog, spare, -5 * turns

    def receive(self, left):
        if left > self.last:
            self.ref.tell(left - 1)
        if left == 0:
            self.hog.take(self.spare)
        elif left == self.last:
            self.hog.give_back()


def trial(seed, longest_ms=40_000):
    """Returns whether the shortage affected the app, and how many commands were dropped
    because the app's own handlers failed."""
    random = Random(seed)
    app, hog = App(random), Hog()
    app.boot()
    for _ in range(random.below(120) if app.kind is FieldsMeter else random.below(30)):
        app.send("a")
        app.system.run_until_idle()
    app.system.run_for(20)
    if random.below(3) == 0:
        app.boot()  # So the shortage meets starts and recoveries.
    for _ in range(8):
        app.send(NAMES[random.below(4) % 3], ask=random.below(2))
    system, spare = app.system, random.below(4) and random.below(3000) * SCALE
    between_turns = random.below(3) == 0
    if between_turns:
        turns = 1 + random.below(4)
        system.spawn(lambda: Thief(hog, spare, turns)).tell(5 * random.below(10))
    length_ms = (3, 60, 1000)[random.below(3)] if random.below(20) else 40_000
    length_ms = min(length_ms, longest_ms)
    try:
        if not between_turns:
            hog.take_after(random.below(1 << 6 + random.below(9)), spare)
        system.run_for(length_ms)
    finally:
        hog.give_back()
    system.run_for(60_000)
    try:
        return bool(system.toolbox.logged), _check(app)
    except Exception:
        print("seed", seed, "logged:", *system.toolbox.logged[:12], sep="\n  ")
        raise


def _check(app):
    system, ticks = app.system, app.ticks
    before = app.counts()
    assert app.ticks > ticks, "the timer has stopped"
    for name in NAMES:
        app.send(name)
    system.run_for(20)
    counts = app.counts()
    assert counts == [count + 1 for count in before], "an actor stores nothing more"
    for number, reply in app.asked:
        try:
            assert reply.poll() is not PENDING and reply.poll() == number
        except (AskTimeout, WriteRejected, MemoryError):
            pass
    if app.readers:
        for role in app.read:
            assert app.read[role][1] == counts[0], role + " missed events"
    extension = system.extension(PersistenceExtensionId)
    assert not extension._permits._queue and not system.has_pending_work()
    assert not system.shortage.active and system.shortage.reserve
    acknowledged = [app.acknowledged[name] for name in NAMES]
    app.boot()
    assert app.counts() == counts == acknowledged, "the journal differs"
    dropped = sum(app.sent.values()) - sum(counts) - app.rejected
    assert dropped == 0 or dropped > 0 and app.failures, "a command has vanished"
    return dropped


def run(first, last, longest_ms=40_000):
    """Returns how many trials the shortage affected, and the commands dropped."""
    felt = missing = 0
    for seed in range(first, last):
        gc.collect()
        outcome = trial(seed, longest_ms)
        felt, missing = felt + outcome[0], missing + outcome[1]
    return felt, missing


if __name__ == "__main__":
    print(*run(int(sys.argv[1]), int(sys.argv[2])))
