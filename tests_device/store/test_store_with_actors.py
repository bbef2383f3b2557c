"""Values beside persistent actors, in handlers and tasks, and through outboxes."""

import asyncio

from perdure import Actor
from perdure.device import set_clock
from perdure.persistence import (
    CaughtUp,
    Confirmed,
    JournalFull,
    Outbox,
    OutboxGap,
    PersistentActor,
    follow,
)
from perdure.testkit import Probe, Rig, SimulatedFlash
from support.checks import raises
from support.stores import NOON_MS, values_of


class Hoarder(PersistentActor):
    """Takes no snapshots, and counts its events in the store as well."""

    persistence_id = "hoarder"
    count = 0

    def receive_recover(self, event):
        self.count += 1

    def receive_command(self, size):
        if size is None:
            self.reply(self.count)
        else:
            self.persist(bytes(size), self.on_stored)

    def on_stored(self, event):
        self.receive_recover(event)
        self.reply(self.system.store.counter("stored").add(1))


class Sink(Actor):
    def __init__(self, seen):
        self.seen = seen

    def receive(self, each):
        self.seen.append((each.sequence_nr, each.time_ms, each.payload))
        self.reply(Confirmed(each.sequence_nr))


def flash_rig():
    return Rig(flash=SimulatedFlash(16), quiet=True)


def forward(rig, name):
    seen = []
    sink = rig.spawn(lambda: Sink(seen))
    rig.spawn(lambda: Outbox(name, sink))
    rig.system.run_until_idle()
    return seen


def test_a_task_may_write_while_an_actors_write_is_between_two_erases():
    rig = flash_rig()
    hoarder, log, overlaps = rig.spawn(Hoarder), rig.store.log("log"), []

    async def main():
        running = asyncio.create_task(rig.system.run())
        for _ in range(3):
            hoarder.tell(9000)
        while rig.store.counter("stored").value < 3:
            overlaps.append(len(rig.store.engine.queue.waiting))
            log.append(len(overlaps))
            await asyncio.sleep(0)
        rig.system.shutdown()
        await running

    # Each slice of the system then ends at the flash's first pause.
    erase = rig.flash.ioctl
    rig.flash.ioctl = lambda *what: rig.toolbox.advance(45 * (what[0] == 6)) or erase(
        *what
    )
    asyncio.run(main())
    rig.reboot()
    assert max(overlaps) == 1
    assert values_of(rig.store.log("log")) == list(range(1, len(overlaps) + 1))
    assert rig.ask(rig.spawn(Hoarder), None) == 3


def test_a_full_ring_gives_way_to_an_actor_and_values_go_on_when_it_fills_the_journal():
    rig = flash_rig()
    for _ in range(500):
        rig.store.log("log").append(bytes(100))
    hoarder = rig.spawn(Hoarder)
    with raises(JournalFull):
        for _ in range(100):
            stored = rig.ask(hoarder, 1000)
    assert stored > 25
    for number in range(501, 801):
        assert rig.store.log("log").append(bytes(100)) == number
        rig.store.counter("stored").add(1)
    rig.reboot()
    assert rig.store.counter("stored").value == stored + 300


def test_an_actors_id_is_no_name_for_a_value_whether_it_runs_or_has_stored():
    for rig in flash_rig(), Rig(quiet=True):
        rig.spawn(Hoarder)
        rig.system.run_until_idle()
        with raises(ValueError, "'hoarder' is the persistence_id of an actor"):
            rig.store.log("hoarder")
    rig = flash_rig()
    rig.ask(rig.spawn(Hoarder), 1)
    rig.reboot()
    with raises(ValueError, "'hoarder' is the persistence_id of an actor"):
        rig.store.counter("hoarder")


def test_an_actor_with_a_values_name_stops_and_stores_nothing():
    for opens_the_store in True, False:
        rig = flash_rig()
        rig.store.counter("hoarder").add(5)
        rig.reboot()
        assert not opens_the_store or rig.store
        hoarder = rig.spawn(Hoarder)
        hoarder.tell(1)
        rig.system.run_until_idle()
        assert not hoarder.is_alive()
        assert "is the name of a counter, dict or log" in "".join(rig.toolbox.logged)
        assert values_of(rig.store.counter("hoarder")) == [5]


def test_an_outbox_forwards_a_log_with_its_times_and_goes_on_after_a_reboot():
    for rig in flash_rig(), Rig():
        rig.store.log("soil").append("early")
        rig.system.run_for(500)
        set_clock(rig.system, NOON_MS)
        seen = forward(rig, "soil")
        rig.store.log("soil").append("live")
        rig.system.run_for(61_000)
        assert seen == [(1, NOON_MS - 500, "early"), (2, NOON_MS, "live")]
        rig.reboot()
        rig.store.log("soil").append("undated")
        assert forward(rig, "soil") == [(3, None, "undated")]


def test_an_outbox_that_is_behind_never_stops_a_log_and_reports_the_gap():
    rig = flash_rig()
    log = rig.store.log("soil")
    rig.spawn(lambda: Outbox("soil", "/user/nobody"))
    for _ in range(500):
        log.append(bytes(100))
        rig.system.run_until_idle()
    rig.reboot()
    first = next(rig.store.log("soil").entries()).sequence_nr
    gaps = Probe(rig.system)
    rig.system.event_stream.subscribe(gaps.ref, OutboxGap)
    seen = [number for number, _, _ in forward(rig, "soil")]
    assert seen == list(range(first, 501))
    assert [gap.to_sequence_nr for gap in gaps.messages] == [first - 1]


def test_a_follower_gets_a_counters_stored_totals_and_then_each_new_one():
    rig = flash_rig()
    rig.store.counter("litres").add(2)
    probe = Probe(rig.system)
    follow(rig.system, "litres", probe.ref)
    rig.system.run_until_idle()
    rig.store.counter("litres").add(3)
    rig.system.run_until_idle()
    assert [getattr(each, "payload", type(each)) for each in probe.messages] == [
        2,
        CaughtUp,
        5,
    ]
