from perdure.persistence import JournalError, JournalFull
from perdure.testkit import Rig, sweep_power_cuts
from support.examples import load_example

Valve = load_example("valve")["Valve"]


def start(rig, moves):
    rig.spawn(lambda: Valve(lambda *move: moves.append(move)))
    return moves


def test_the_valve_repeats_its_schedule():
    rig = Rig()
    moves = start(rig, [])
    rig.system.run_for(8000)
    assert [position for position, _ in moves] == ["open"] * 3 + ["shut"] * 5 + ["open"]


def test_after_a_reboot_it_resumes_within_a_slice_and_replay_moves_nothing():
    rig = Rig()
    rig.spawn(lambda: Valve(lambda *move: None))
    rig.system.run_for(60 * 8000 + 2500)
    before_ms = rig.toolbox.wall_time_ms()
    rig.reboot()
    assert rig.toolbox.wall_time_ms() < before_ms
    assert start(rig, []) == [("open", 1000)]


def test_no_power_cut_sets_it_back_behind_what_it_did():
    def scenario(rig, moves):
        start(rig, moves)
        rig.system.run_for(4000)

    def check(rig, moves):
        order = [("open", 3000), ("open", 2000), ("open", 1000)]
        order += [("shut", 5000), ("shut", 4000)]
        (resumed,) = start(rig, [])
        assert order.index(resumed) - order.index(moves[-1]) in (0, 1)

    assert sweep_power_cuts(scenario, check, seed=1) >= 20


def test_the_valve_shuts_even_if_its_journal_is_full_or_broken():
    for error in JournalFull("no room"), JournalError("broken"):
        rig = Rig(quiet=True)
        moves = start(rig, [])
        rig.journal.fail("write_messages", error, times=100)
        rig.system.run_for(3000)
        assert moves[-1][0] == "shut"
