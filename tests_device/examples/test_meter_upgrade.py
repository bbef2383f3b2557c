"""The water meter takes over from the actor meter. tests_host has 0.2.0's journals."""

from perdure import open_store
from perdure.persistence import Outbox
from perdure.testkit import Rig, SimulatedFlash, sweep_power_cuts
from support.examples import load_example

WaterMeter = load_example("actor_meter")["WaterMeter"]
carry_over = load_example("water_meter", "upgrade")["carry_over"]


def run_actor_meter(rig, commands, broker=None):
    """With a `broker`, it stores totals, and they wait in an outbox."""
    rig.system.mqtt = broker
    meter = rig.spawn(lambda: WaterMeter(lambda litres, leak: None))
    if broker:
        rig.spawn(lambda: Outbox("water-meter", rig.probe().ref))
    for command in commands:
        meter.tell(command)
        rig.system.run_for(5)
    return meter


def start_water_meter(store):
    """The litres in all and since the last pause."""
    litres, at_pause = store.counter("litres"), store.counter("at-pause")
    carry_over(litres, at_pause)
    return litres.value, litres.value - at_pause.value


def upgraded(rig):
    return start_water_meter(rig.reboot().store)


def test_a_new_board_starts_at_nothing():
    assert upgraded(Rig(flash=SimulatedFlash(16))) == (0, 0)


def test_the_total_and_the_leak_are_carried_over_with_or_without_a_broker():
    for broker in None, "any":
        for before in 3, 230:  # The second has snapshots.
            rig = Rig(flash=SimulatedFlash(16))
            run_actor_meter(rig, [2] * before + ["pause", 500, 7], broker)
            assert upgraded(rig) == (2 * before + 507, 507)


def test_they_are_carried_over_once_even_if_the_total_is_then_lowered():
    rig = Rig(flash=SimulatedFlash(16))
    run_actor_meter(rig, [600])
    assert upgraded(rig) == (600, 600)
    rig.store.counter("litres").set(20)
    assert upgraded(rig) == (20, 20)


def test_a_total_that_is_higher_already_stays():
    rig = Rig(flash=SimulatedFlash(16))
    rig.store.counter("litres").set(90)
    run_actor_meter(rig, [5])
    assert upgraded(rig) == (90, 90)


def test_a_journal_that_a_backlog_has_filled_is_carried_over_and_is_then_empty():
    for blocks in 6, 16:
        rig = Rig(flash=SimulatedFlash(blocks), quiet=True)
        meter = run_actor_meter(rig, [1, "pause"], "any")
        total = 1
        while rig.ask(meter, "read") == total:
            meter.tell(1)
            total += 1
        assert "JournalFull" in str(rig.toolbox.logged)
        assert upgraded(rig) == (total - 1, total - 2)
        assert rig.store.usage().used_bytes < 1000


def test_a_cut_at_any_write_changes_neither_the_total_nor_the_leak():
    old = Rig(flash=SimulatedFlash(8))
    run_actor_meter(old, [1] * 103 + ["pause", 510])
    image = old.flash.image()

    def scenario(rig, acknowledged):
        rig.flash.load_image(image)
        store = open_store(rig.flash)  # A reboot would call the cut off.
        start_water_meter(store)
        acknowledged.append(store.counter("litres").add(1))

    def check(rig, acknowledged):
        assert upgraded(rig) in [(614, 511)] + [(613, 510)] * (not acknowledged)
        assert rig.events("water-meter") == []

    assert sweep_power_cuts(scenario, check, seed=1, block_count=8) >= 20
