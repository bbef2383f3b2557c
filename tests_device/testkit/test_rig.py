from perdure import AskTimeout, Future, Terminated
from perdure.persistence import JournalError
from perdure.testkit import SimulatedFlash, sweep_power_cuts
from support.checks import raises
from support.persistence import Tally, clerk, new_rig, tally


def test_a_rig_reboot_keeps_storage_and_drops_actors_without_post_stop():
    class Polite(Tally):
        def post_stop(self):
            goodbyes.append(self)

    for flash in None, SimulatedFlash(16):
        rig, goodbyes = new_rig(flash=flash), []
        assert rig.ask(rig.spawn(Polite, "tally"), "a") is True
        rig.system.run_for(500)
        rig.journal.hold("replay_messages")
        assert rig.reboot() is rig.system and rig.system.find("/user/tally") is None
        assert rig.toolbox.now_ms() == 0 and goodbyes == []
        assert rig.ask(tally(rig), "count") == 1 and rig.events("p") == ["a"]


def test_a_seed_repeats_its_random_numbers_and_each_boot_has_its_own():
    def draws(seed):
        rig = new_rig(seed)
        return [rig.reboot().toolbox.random_bytes(8) for _ in range(2)]

    assert draws(1) == draws(1) != draws(2) and len(set(draws(1))) == 2


def test_rig_wait_takes_virtual_time_and_times_out():
    rig = new_rig()
    ref = tally(rig)
    rig.journal.delay("write_messages", 250)
    assert rig.ask(ref, "a") is True and rig.toolbox.now_ms() == 250
    with raises(AskTimeout):
        rig.ask(ref, lambda actor: None, 100)
    with raises(AssertionError, "still pending after 10 ms"):
        rig.wait(Future(), 10)


def test_cues_apply_in_order_and_as_often_as_they_say():
    rig = new_rig()
    first, second = JournalError("first"), JournalError("second")
    rig.journal.fail("deleted_to", first, times=2)
    rig.journal.fail("deleted_to", second)
    for error in first, first, second:
        with raises(JournalError, str(error)):
            rig.wait(rig.journal.deleted_to("p"))
    assert rig.wait(rig.journal.deleted_to("p")) == 0
    assert rig.journal.calls == [("deleted_to", ("p",))] * 4
    with raises(ValueError, "has no write_message()"):
        rig.journal.hold("write_message")


def test_a_probe_expects_values_and_classes_and_watches():
    rig = new_rig()
    probe, (ref, _) = rig.probe(), clerk(rig)
    probe.watch(ref)
    probe.ref.tell("a")
    rig.system.stop(ref)
    probe.expect("a", Terminated)
    for wrong in (), ("c",), (int,), ("b", "b"):
        probe.ref.tell("b")
        with raises(AssertionError, "but got ['b']"):
            probe.expect(*wrong)


class Hasty(Tally):
    def receive_command(self, command):
        if command != "count":
            self.reply(True)
            self.sender = None
        super().receive_command(command)


def sweep(kind, **options):
    def scenario(rig, acknowledged):
        probe, ref = rig.probe(), rig.spawn(kind)
        probe.messages = acknowledged
        for event in "ab":
            ref.tell(event, probe.ref)
            rig.system.run_for(100)

    def check(rig, acknowledged):
        if rig.ask(rig.spawn(kind), "count") < len(acknowledged):
            raise AssertionError("lost")

    return sweep_power_cuts(scenario, check, **options)


def test_a_sweep_cuts_each_operation_in_each_way():
    assert sweep(Tally, seed=3) >= 2 * 3


def test_a_sweep_catches_an_early_acknowledgement_and_says_how_to_repeat_it():
    with raises(AssertionError, "lost") as first:
        sweep(Hasty)
    options = eval("dict(%s)" % str(first.error).split("Repeat it with ")[1])
    with raises(AssertionError) as again:
        sweep(Hasty, **options)
    assert str(again.error) == str(first.error)


def test_a_sweep_over_a_scenario_that_stores_nothing_fails():
    with raises(AssertionError, "never wrote to flash"):
        sweep_power_cuts(lambda rig, acknowledged: None, lambda rig, acknowledged: None)
