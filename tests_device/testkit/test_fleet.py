from perdure import PENDING, Future
from perdure.testkit import Fleet
from support.checks import raises
from support.clusters import ask, new_fleet, owned_by


def frames_of(seed):
    fleet, frames = new_fleet(seed=seed, settle=False), []
    fleet.network.tap = lambda *frame: frames.append((fleet.now_ms, hash(frame)))
    fleet.shake(10_000, lambda node: node.request("tally", str(fleet.below(5)), 1))
    return frames, fleet.faults, fleet.seen


def test_the_same_seed_gives_the_same_run_and_another_seed_another():
    assert frames_of(1) == frames_of(1) != frames_of(2)


def test_fleet_shake_makes_every_kind_of_fault_and_then_ends_them_all():
    fleet = new_fleet(seed=5, flash_blocks=6)
    fleet.network.loss = 0.01
    fleet.shake(100_000)
    faults = " ".join(fleet.faults)
    for word in "loss,cut off,cannot send,heal,stalls,reboots,loses,write,leaves".split(
        ","
    ):
        assert word in faults, word
    assert fleet.running() == fleet.nodes and fleet.network.loss == 0.01
    fleet.check()


def test_each_node_has_a_clock_of_its_own_that_starts_over_at_each_boot():
    fleet = Fleet(["a", "b"], flash_blocks=0, drift_ppm=10_000)
    fleet.run_for(20_000)
    first, second = [node.toolbox.now_ms() for node in fleet.nodes]
    assert first != second and 19_800 <= first <= 20_200 and fleet.now_ms == 20_000
    fleet["a"].reboot()
    fleet.run_for(500)
    assert (fleet["a"].toolbox.now_ms(), fleet["a"].boots) == (500, 2)


def test_a_stalled_node_runs_nothing_while_its_clock_goes_on():
    fleet = new_fleet("ab")
    fleet["b"].stall(1000)
    future = fleet["a"].request("tally", owned_by("b", "ab"), 1)
    fleet.run_for(999)
    assert future.poll() is PENDING and fleet.running() == [fleet["a"]]
    assert fleet["b"].toolbox.now_ms() == fleet.now_ms
    assert fleet.wait(future, 300) == 1


def test_setup_runs_at_each_boot_before_the_start():
    seen = []
    fleet = new_fleet("a", setup=lambda node: seen.append(node.cluster.members()))
    fleet["a"].reboot()
    assert seen == [[], []] and ask(fleet, "a", "x", 1) == 1


def test_a_wait_that_times_out_raises_an_assertion_error():
    fleet = new_fleet("ab")
    with raises(AssertionError, "still waiting after 500 ms"):
        fleet.wait(Future(), 500)
    fleet.network.partition("a", "b")
    fleet.run_for(12_000)
    with raises(AssertionError, "a sees ['a']; b sees ['b']"):
        fleet.settle(1000)


def test_misuse_of_a_fleet_raises_an_error_that_names_it():
    fleet = new_fleet("a")
    with raises(ValueError, "'a' is taken"):
        fleet.add("b", address="a")
    with raises(KeyError, "no node"):
        fleet["b"]
    with raises(RuntimeError, "already running"):
        fleet["a"].power_on()
    with raises(TypeError, "no setting 'kind'"):
        fleet.add("b", kind={})
    fleet.check()
