from perdure import DeadLetter
from perdure.persistence import (
    AtLeastOnceDelivery,
    MaxUnconfirmedMessagesExceeded,
    Retention,
    UnconfirmedWarning,
)
from support.actors import subscriber, tell_all
from support.checks import raises
from support.persistence import clerk, new_rig


class Courier(AtLeastOnceDelivery):
    """Its events are ("send", path) and ("confirmed", id)."""

    persistence_id = "p"

    def __init__(self, seen, **attributes):
        self.seen = seen
        for name in attributes:
            setattr(self, name, attributes[name])

    def receive_command(self, command):
        if isinstance(command, BaseException):
            raise command
        elif callable(command):
            self.seen.append(command(self))
        elif type(command) is tuple:
            self.persist(command, self.receive_recover)
        elif type(command) is UnconfirmedWarning:
            self.seen.append(command.unconfirmed_deliveries)

    def receive_recover(self, event):
        if event[0] == "send":
            self.deliver(event[1], lambda delivery_id: delivery_id)
        else:
            self.confirm_delivery(event[1])

    def receive_snapshot(self, snapshot):
        self.set_delivery_snapshot(snapshot.data)


SEND = "send", "/user/valve"


def sending(count, **attributes):
    rig = new_rig()
    valve = rig.probe("valve")
    ref, seen = clerk(rig, Courier, **attributes)
    tell_all(rig.system, ref, *[SEND] * count)
    return rig, valve, ref, seen


def after(rig, ms, probe):
    rig.system.run_for(ms)
    return probe.take()


def test_ids_rise_by_one_across_destinations_and_nothing_is_persisted():
    rig, valve, ref, seen = sending(0)
    pump = rig.probe("pump")
    for target in valve.ref, "/user/pump", valve.ref:
        ref.tell(lambda actor, target=target: actor.deliver(target, str))
    assert (valve.take(), pump.messages, pump.senders) == (["1", "3"], ["2"], [ref])
    assert seen == [1, 2, 3] and rig.events("p") == []


def test_a_path_is_looked_up_at_each_send():
    rig, valve, ref, _ = sending(0)
    letters = subscriber(rig.system, DeadLetter)
    tell_all(rig.system, ref, lambda actor: actor.deliver(valve.ref, str))
    rig.system.stop(valve.ref)
    (letter,) = after(rig, 5000, letters)
    assert (letter.message, letter.recipient.path) == ("1", "/user/valve")
    assert after(rig, 5000, rig.probe("valve")) == ["1"]


def test_a_wildcard_or_a_non_path_is_refused_without_using_an_id():
    def attempt(actor):
        for target in "/user/*", "/user/v?", "valve", None:
            with raises(ValueError, "destination"):
                actor.deliver(target, str)
        return actor.deliver("/user/valve", str)

    rig, _, ref, seen = sending(0)
    tell_all(rig.system, ref, attempt)
    assert seen == [1]


def test_a_delivery_is_confirmed_once():
    def confirm(actor):
        outcomes = [actor.confirm_delivery(number) for number in (1, 1, 9)]
        return outcomes, actor.number_of_unconfirmed

    rig, valve, ref, seen = sending(2)
    tell_all(rig.system, ref, confirm)
    assert seen == [([True, False, False], 1)]
    assert after(rig, 5000, valve) == [1, 2, 2]


def test_each_half_interval_resends_the_first_eight_that_are_overdue():
    rig, valve, ref, _ = sending(10)
    assert after(rig, 4999, valve) == list(range(1, 11))
    assert after(rig, 1, valve) == list(range(1, 9))
    assert after(rig, 2500, valve) == [9, 10]
    assert after(rig, 2500, valve) == list(range(1, 9))


def test_resending_goes_on_while_commands_are_held_back():
    rig, valve, ref, _ = sending(1, redeliver_interval_ms=100)
    rig.journal.hold("write_messages")
    ref.tell(SEND)
    assert after(rig, 300, valve) == [1] * 4


def test_one_warning_comes_with_the_fifth_resend():
    rig, valve, _, seen = sending(1)
    assert after(rig, 24_999, valve) == [1] * 5 and seen == []
    assert after(rig, 1, valve) == [1] and seen == [[(1, "/user/valve", 1)]]
    assert after(rig, 50_000, valve) == [1] * 10 and len(seen) == 1


def test_beyond_max_unconfirmed_deliver_raises_and_uses_no_id():
    def overflow(actor):
        with raises(MaxUnconfirmedMessagesExceeded, "256 unconfirmed"):
            actor.deliver("/user/valve", str)
        actor.confirm_delivery(7)
        return actor.deliver("/user/valve", str)

    rig, _, ref, seen = sending(256)
    tell_all(rig.system, ref, overflow)
    assert seen == [257]


def test_recovery_sends_nothing_and_then_one_burst_before_its_hook():
    class Announcing(Courier):
        def on_recovery_completed(self):
            valve.ref.tell("recovered")

    rig, _, ref, _ = sending(20)
    tell_all(rig.system, ref, ("confirmed", 1), ("confirmed", 3))
    rig.reboot()
    valve = rig.probe("valve")
    rig.journal.delay("replay_messages", 6000, times=2)
    clerk(rig, Announcing)
    assert after(rig, 11_999, valve) == []
    assert after(rig, 1, valve) == [2, 4, 5, 6, 7, 8, 9, 10, "recovered"]


def test_deliveries_restored_from_a_snapshot_are_resent_as_recovery_ends():
    def save(actor):
        actor.save_snapshot(actor.get_delivery_snapshot())
        actor.delete_messages(actor.last_sequence_nr)
        return actor.get_delivery_snapshot()

    rig, _, ref, seen = sending(3)
    rig.system.run_for(20_000)
    tell_all(rig.system, ref, ("confirmed", 3), save)
    assert seen == [(3, [(1, "/user/valve", 1), (2, "/user/valve", 2)])]
    rig.reboot()
    valve = rig.probe("valve")
    ref, seen = clerk(rig, Courier)
    ref.tell(SEND)
    assert valve.take() == [1, 2, 4]
    rig.system.run_for(24_999)
    assert seen == []  # Their attempts count from zero.


def test_the_snapshots_of_retention_keep_unconfirmed_deliveries():
    class Retained(Courier):
        retention = Retention(snapshot_every=2, keep_snapshots=1)

        def snapshot_state(self):
            return None

        def receive_snapshot(self, snapshot):
            pass

    rig = new_rig()
    tell_all(rig.system, clerk(rig, Retained)[0], SEND, SEND, ("confirmed", 1), SEND)
    assert rig.events("p") == []
    rig.reboot()
    valve = rig.probe("valve")
    clerk(rig, Retained, "courier")
    valve.expect(2, 3)

    ref = rig.system.find("/user/courier")
    tell_all(rig.system, ref, SEND, lambda actor: actor.save_snapshot(None))
    rig.reboot()
    valve = rig.probe("valve")
    clerk(rig, Retained)
    valve.expect(2, 3, 4)


def test_the_redelivery_timer_runs_only_while_something_is_unconfirmed():
    def timers():
        rig.system.run_until_idle()
        return len(rig.system.scheduler.alarms)

    rig, valve, ref, _ = sending(1)
    assert timers() == 1
    ref.tell(ValueError())
    assert timers() == 1 and after(rig, 5000, valve) == [1, 1, 1]
    ref.tell(("confirmed", 1))
    assert timers() == 0
    ref.tell(SEND)
    assert timers() == 1
    rig.system.stop(ref)
    assert timers() == 0


def test_deliveries_for_an_absent_actor_do_not_starve_a_later_one():
    rig, _, ref, _ = sending(0)
    tell_all(rig.system, ref, *[("send", "/user/absent")] * 16)
    tell_all(rig.system, ref, SEND)
    rig.reboot()
    valve = rig.probe("valve")
    clerk(rig, Courier)
    assert after(rig, 5000, valve) == [17]
    # Seventeen take three bursts of eight.
    assert after(rig, 6 * 7500, valve) == [17] * 6


def test_an_event_that_went_over_max_unconfirmed_does_not_fail_recovery():
    rig, valve, ref, seen = sending(3, max_unconfirmed=2)
    tell_all(rig.system, ref, lambda actor: actor.number_of_unconfirmed)
    assert seen == [3] and valve.take() == [1, 2, 1, 2, 3]
