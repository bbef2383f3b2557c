from perdure import RESUME, Actor, OneForOne
from perdure.persistence import (
    JournalError,
    Recovery,
    Retention,
    SnapshotError,
    SnapshotSelectionCriteria,
)
from perdure.testkit import SimulatedFlash, sweep_power_cuts
from support.actors import is_stopped, tell_all
from support.checks import raises
from support.persistence import (
    Tally,
    clerk,
    feed,
    new_rig,
    snapshot_numbers,
    store_events,
    tally,
    was_logged,
)


def stored(rig):
    events = rig.events("p")
    return snapshot_numbers(rig), events


def test_retention_keeps_k_snapshots_and_the_events_after_the_oldest():
    rig = new_rig()
    ref = tally(rig, 3, 2)
    feed(rig, ref, 1, 5)
    assert stored(rig) == ([3], [1, 2, 3, 4, 5])
    feed(rig, ref, 6, 10)
    assert stored(rig) == ([6, 9], [7, 8, 9, 10])
    # The stores' replies to retention did not reach the actor as commands.
    assert rig.ask(ref, "count") == 10


def test_retention_with_delete_events_false_keeps_every_event():
    rig = new_rig()
    feed(rig, tally(rig, 2, 1, delete_events=False), 1, 5)
    assert stored(rig) == ([4], [1, 2, 3, 4, 5])


def test_retention_carries_on_across_reboots_that_come_before_every_snapshot():
    rig = new_rig()
    for number in range(1, 14):
        rig.reboot()
        feed(rig, tally(rig, 3, 3), number, number)
    assert stored(rig) == ([6, 9, 12], [7, 8, 9, 10, 11, 12, 13])


def test_retention_can_be_added_to_an_actor_with_a_history():
    rig = new_rig()
    feed(rig, tally(rig), 1, 10)
    rig.reboot()
    feed(rig, tally(rig, 4, 1), 11, 11)
    assert stored(rig) == ([11], [])


def test_nothing_is_deleted_until_the_snapshot_is_durable():
    rig = new_rig()
    ref = tally(rig, 2, 1)
    rig.snapshots.fail("save_snapshot", SnapshotError("broken"))
    release = rig.snapshots.hold("save_snapshot")
    feed(rig, ref, 1, 5)
    assert stored(rig) == ([], [1, 2, 3, 4, 5])
    assert was_logged(rig, "had a snapshot fail", "broken")
    release()
    assert stored(rig) == ([4], [5])


def test_a_failed_deletion_is_logged_and_made_up_for_next_time():
    rig = new_rig()
    ref = tally(rig, 2, 1)
    rig.journal.fail("delete_messages_to", JournalError("broken"))
    feed(rig, ref, 1, 3)
    assert stored(rig) == ([2], [1, 2, 3]) and was_logged(rig, "could not delete")
    feed(rig, ref, 4, 4)
    assert stored(rig) == ([4], [])


def test_no_snapshot_is_taken_inside_an_atomic_write():
    rig = new_rig()
    ref = tally(rig, 2, 5)
    tell_all(rig.system, ref, lambda actor: actor.persist_all("abc", actor.on_stored))
    assert snapshot_numbers(rig) == [3]


def test_an_event_whose_handler_raised_is_not_lost_to_the_next_snapshot():
    def explode(event):
        raise ValueError

    def command(actor):
        actor.persist("a", explode)
        actor.persist("b", actor.on_stored)

    rig = new_rig()
    tell_all(rig.system, tally(rig, 1, 1), command, "c")
    rig.reboot()
    assert rig.ask(tally(rig, 1, 1), "count") == 3


def test_a_journal_that_fills_before_a_snapshot_is_due_frees_itself():
    rig = new_rig(flash=SimulatedFlash(12))
    ref = tally(rig, 100_000)
    outcomes = [rig.ask(ref, bytes(1000)) for _ in range(80)]
    assert outcomes == [True] * 80
    rig.reboot()
    assert rig.ask(tally(rig, 100_000), "count") == 80


def test_no_power_cut_makes_retention_lose_an_event():
    def scenario(rig, acknowledged):
        ref = tally(rig, 2, 2)
        for number in range(7):
            acknowledged.append(rig.ask(ref, number))

    def check(rig, acknowledged):
        assert rig.ask(tally(rig, 2, 2), "count") - len(acknowledged) in (0, 1)

    assert sweep_power_cuts(scenario, check, seed=1) > 30


def test_bad_retention_is_refused():
    for arguments in (0,), (1.5,), (1, 0), (1, 17):
        with raises(ValueError, "must be"):
            Retention(*arguments)
    rig = new_rig()
    assert is_stopped(rig.system, clerk(rig, name="meter", retention=Retention(5))[0])
    assert was_logged(rig, "/user/meter declares retention", "snapshot_state()")


def test_an_actor_that_stops_after_each_event_is_still_trimmed():
    def last_act(actor):
        actor.persist("e", lambda event: (actor.on_stored(event), actor.stop()))

    rig = new_rig()
    for _ in range(20):
        tell_all(rig.system, tally(rig, 3, 1), last_act)
    assert stored(rig) == ([18], ["e", "e"])


def test_retention_writes_nothing_in_a_boot_with_nothing_to_delete():
    rig = new_rig(flash=SimulatedFlash(16))
    feed(rig, tally(rig, 3, 2), 1, 10)
    rig.system.run_for(100)
    rig.reboot()
    rig.events("p")  # The store's first request settles the last write before the cut.
    image = rig.flash.image()
    rig.reboot()
    assert rig.ask(tally(rig, 3, 2), "count") == 10
    rig.system.run_for(100)
    assert rig.flash.image() == image


def test_retention_is_refused_to_an_actor_that_recovers_part_of_its_history():
    for recovery, refused in (
        (Recovery(to_sequence_nr=7), True),
        (Recovery(replay_max=7), True),
        (Recovery(SnapshotSelectionCriteria.none()), True),
        (Recovery.none(), False),
    ):
        rig, actor = new_rig(), Tally(Retention(2))
        actor.recovery = recovery
        assert is_stopped(rig.system, rig.spawn(lambda actor=actor: actor)) == refused
        assert was_logged(rig, "part of its history") == refused


def test_an_async_handler_is_a_failure_and_no_snapshot_misses_its_event():
    async def handler(event):
        pass

    rig = new_rig()
    tell_all(rig.system, tally(rig, 1, 1), lambda actor: actor.persist(1, handler), 2)
    assert was_logged(rig, "cannot be async")
    rig.reboot()
    assert rig.ask(tally(rig, 1, 1), "count") == 2


def test_after_a_resumed_failure_of_a_handler_no_snapshot_lacks_its_event():
    class Resuming(Actor):
        supervisor_strategy = OneForOne(lambda error: RESUME)

        def pre_start(self):
            children.append(self.spawn(lambda: Tally(Retention(3, 1))))

    rig, children = new_rig(), []
    rig.spawn(Resuming)
    tell_all(rig.system, children[0], lambda actor: actor.persist(1, lambda _: 1 // 0))
    feed(rig, children[0], 2, 7)
    assert was_logged(rig, "restarts before its snapshot")
    assert stored(rig) == ([6], [7])
    rig.reboot()
    assert rig.ask(tally(rig, 3, 1), "count") == 7


def test_a_snapshot_waits_for_the_defer_that_applies_its_event():
    def command(actor):
        actor.persist("e", lambda event: None)
        actor.defer("e", actor.receive_recover)

    rig = new_rig()
    tell_all(rig.system, tally(rig, 1, 1), command, command)
    assert stored(rig) == ([2], [])
    rig.reboot()
    assert rig.ask(tally(rig, 1, 1), "count") == 2


def test_a_recovery_that_fails_at_an_event_names_it_and_the_way_to_leave_it_out():
    rig = new_rig()
    store_events(rig, 3)
    ref, _ = clerk(rig, receive_recover=lambda event: [None, None][event])
    assert is_stopped(rig.system, ref)
    assert was_logged(
        rig, "could not recover at event 2", "`perdure repair --skip p:2`"
    )
