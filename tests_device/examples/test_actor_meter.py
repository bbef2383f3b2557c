from perdure.device import InterruptCounter
from perdure.persistence import WriteRejected
from perdure.testkit import Rig, SimulatedFlash, sweep_power_cuts
from support.examples import load_example

example = load_example("actor_meter")
PAUSE_MS = example["PAUSE_MS"]


def start(rig, shown):
    def show(litres, leak):
        shown.append((litres, leak))
        del shown[:-5]  # a tuple kept for every litre would fragment the whole heap

    return rig.spawn(lambda: example["WaterMeter"](show))


def flow(rig, meter, litres, gap_ms=1000):
    for _ in range(litres):
        meter.tell(1)
        rig.system.run_for(gap_ms)


def test_the_meter_counts_on_from_one_boot_to_the_next():
    rig, shown = Rig(), []
    flow(rig, start(rig, shown), 2)
    rig.reboot()
    meter = start(rig, shown)
    flow(rig, meter, 1)
    assert [litres for litres, _ in shown] == [0, 1, 2, 2, 3]
    assert rig.ask(meter, "read") == 3


def test_pulses_that_come_together_are_stored_as_one_event():
    rig, shown = Rig(), []
    pulses = InterruptCounter(start(rig, shown))
    for _ in range(2000):  # more than a mailbox holds
        pulses.increment()
    rig.system.run_until_idle()
    assert shown[-1] == (2000, True)
    assert rig.events("water-meter") == [2000]


def test_a_slow_drip_raises_the_alarm_and_a_pause_ends_it():
    rig, shown = Rig(), []
    flow(rig, start(rig, shown), 500, gap_ms=PAUSE_MS - 1)
    assert shown[-2:] == [(499, False), (500, True)]
    rig.system.run_for(1)
    assert shown[-1] == (500, False)


def test_heavy_use_with_pauses_is_no_leak():
    rig, shown = Rig(), []
    meter = start(rig, shown)
    for total in (300, 600):
        flow(rig, meter, 300)
        rig.system.run_for(PAUSE_MS)
        # The leak alarm is off both before and after the pause.
        assert shown[-2:] == [(total, False), (total, False)]


def test_the_alarm_outlives_a_power_cut_and_still_ends_at_a_pause():
    rig, shown = Rig(), []
    flow(rig, start(rig, []), 510)
    rig.reboot()
    start(rig, shown)
    rig.system.run_for(3 * PAUSE_MS)
    assert shown == [(510, True), (510, False)]


def test_the_meter_deletes_old_events_so_its_journal_never_fills():
    flash = SimulatedFlash(12)
    rig = Rig(flash=flash)
    flow(rig, start(rig, []), 3050)
    assert min(flash.erase_counts[4:]) >= 1 and flash.erases > 12
    assert 0 < rig.wait(rig.journal.deleted_to("water-meter")) < 3050 - 500
    rig.reboot()
    assert rig.ask(start(rig, []), "read") == 3050


def test_the_litres_of_a_rejected_write_are_stored_with_the_next():
    for broker, stored in (None, [1, 2, 1]), ("any", [(1, 1), (3, 3), (4, 4)]):
        rig, shown = Rig(quiet=True), []
        rig.system.mqtt = broker
        meter = start(rig, shown)
        flow(rig, meter, 1)
        rig.journal.fail("write_messages", WriteRejected("not now"))
        flow(rig, meter, 3)
        assert [litres for litres, _ in shown] == [0, 1, 3, 4]
        assert rig.events("water-meter") == stored


def test_no_cut_loses_a_litre_that_was_shown():
    def scenario(rig, shown):
        flow(rig, start(rig, shown), 4)

    def check(rig, shown):
        acknowledged = shown[-1][0] if shown else 0
        assert rig.ask(start(rig, []), "read") - acknowledged in (0, 1)

    assert sweep_power_cuts(scenario, check, seed=1) >= 20


def test_a_broker_can_come_and_go_without_changing_the_count():
    rig, shown = Rig(), []
    for broker in None, "any", None:
        rig.reboot().mqtt = broker
        flow(rig, start(rig, shown), 2)
        rig.system.run_for(PAUSE_MS)
    with_broker = [(3, 1), (4, 2), (4, 0)]
    assert rig.events("water-meter") == [1, 1, "pause"] + with_broker + [1, 1, "pause"]
    assert shown[-1] == (6, False)
