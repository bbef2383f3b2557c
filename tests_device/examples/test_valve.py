from perdure.device import set_clock
from perdure.persistence import JournalError, JournalFull
from perdure.testkit import Rig, sweep_power_cuts
from support.examples import load_example
from support.triggers import MONDAY_MS, BreakableFlash, reboot

Valve = load_example("valve")["Valve"]
SHUTTING = [("shut", 0), ("shut", 5000)]


def start(rig, moves):
    rig.spawn(lambda: Valve(lambda *move: moves.append(move)), "valve")
    return moves


def test_the_valve_repeats_its_cycle():
    rig = Rig()
    moves = start(rig, [])
    rig.system.run_for(7999)
    assert moves == [("open", 3000)] + SHUTTING
    rig.system.run_for(1)
    assert moves[3:] == [("open", 3000)]


def test_after_a_restart_it_shuts_on_time():
    class Faulty:
        def __eq__(self, other):
            raise OSError(5)

    rig = Rig(quiet=True)
    moves = start(rig, [])
    rig.system.run_for(1200)
    rig.system.find("/user/valve").tell(Faulty())
    rig.system.run_for(1799)
    assert moves == [("open", 3000), ("shut", 0), ("open", 1800)]
    rig.system.run_for(1)
    assert moves[3:] == SHUTTING


def test_after_a_reboot_it_goes_on_by_the_clock_and_replay_moves_nothing():
    rig = Rig()
    set_clock(rig.system, MONDAY_MS)
    start(rig, [])
    rig.system.run_for(60 * 8000 + 1000)
    reboot(rig, MONDAY_MS + 60 * 8000 + 2500)
    assert start(rig, []) == [("open", 500)]


def test_a_loop_of_reboots_without_a_clock_keeps_it_shut():
    rig = Rig()
    start(rig, [])
    moves = []
    for _ in range(5):
        rig.system.run_for(1000)
        rig.reboot()
        start(rig, moves)
    assert moves == SHUTTING + [("shut", 5000)] * 4


def test_no_power_cut_opens_it_twice_in_one_step():
    def scenario(rig, moves):
        start(rig, moves)
        rig.system.run_for(4000)

    def check(rig, moves):
        start(rig, moves)
        rig.system.run_for(3000)
        assert [move for move in moves if move[0] == "open"] in ([], [("open", 3000)])
        assert moves[-1] == ("shut", 5000)

    assert sweep_power_cuts(scenario, check, seed=1) >= 20


def test_the_valve_shuts_even_if_its_journal_is_full_or_broken():
    for error in JournalFull("no room"), JournalError("broken"):
        rig = Rig(quiet=True)
        moves = start(rig, [])
        rig.journal.fail("write_messages", error, times=100)
        rig.system.run_for(3000)
        assert moves[-1][0] == "shut"


def test_it_never_opens_if_its_off_cannot_be_stored():
    rig = Rig(flash=BreakableFlash(8), quiet=True)
    rig.flash.is_broken = True
    moves = start(rig, [])
    rig.system.run_for(10_000)
    assert moves == [("shut", 0)]
