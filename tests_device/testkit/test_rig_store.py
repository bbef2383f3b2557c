from perdure.device import set_clock, timestamp_ms
from perdure.persistence import JournalError
from perdure.testkit import Rig, SimulatedFlash, sweep_power_cuts
from support.checks import raises

MAY_2027_MS = 1_809_129_600_000


def test_values_outlive_a_reboot_and_those_from_before_it_refuse_to_write():
    for flash in None, SimulatedFlash(16):
        rig = Rig(flash=flash)
        stale = rig.store.counter("litres")
        stale.add(3)
        rig.store.log("soil").append(512)
        assert rig.store is rig.system.store
        rig.reboot()
        assert rig.events("soil") == [512]
        with raises(JournalError, "closed"):
            stale.add(1)
        assert rig.store.counter("litres").add(1) == 4


def test_the_clock_outlives_a_reboot_only_if_the_test_says_so():
    rig = Rig()
    set_clock(rig.system, MAY_2027_MS)
    rig.system.run_for(500)
    rig.reboot(keep_clock=True, off_ms=60_000)
    assert timestamp_ms(rig.system) == MAY_2027_MS + 60_500
    assert timestamp_ms(rig.reboot()) is None
    assert timestamp_ms(rig.reboot(keep_clock=True)) is None
    with raises(ValueError, "off_ms"):
        rig.reboot(off_ms=-1)


def test_an_entry_gets_its_time_through_sleeps_but_not_through_a_cut():
    rig = Rig()
    rig.store.log("soil").append(1)
    rig.reboot()
    for reading in 2, 3:
        rig.store.log("soil").append(reading)
        rig.reboot(keep_clock=True, off_ms=900_000)
    log = rig.store.log("soil")
    set_clock(rig.system, MAY_2027_MS)
    times = [entry.time_ms for entry in log.entries()]
    assert times == [None, MAY_2027_MS - 1_800_000, MAY_2027_MS - 900_000]


def test_a_sweep_passes_an_atomic_update_and_finds_one_in_two_steps():
    def atomic(rig, acknowledged):
        rig.store.dict("config").update({"from": 6, "to": 7})
        acknowledged.append(True)

    def in_two_steps(rig, acknowledged):
        config = rig.store.dict("config")
        config["from"] = 6
        config["to"] = 7

    def check(rig, acknowledged):
        found = sorted(rig.store.dict("config").items())
        assert found == [("from", 6), ("to", 7)] or not (found or acknowledged)

    assert sweep_power_cuts(atomic, check, seed=1) >= 8
    with raises(AssertionError, "a cut in flash operation"):
        sweep_power_cuts(in_two_steps, check, seed=1)
