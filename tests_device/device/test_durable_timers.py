"""Durable timers in virtual time, through restarts, reboots and a store that fails."""

from perdure import Actor, PoisonPill, backoff_on_stop
from perdure.device import DurableTimer, set_clock
from perdure.persistence import JournalError, PersistentActor
from perdure.testkit import Rig, SimulatedFlash, sweep_power_cuts
from support.checks import raises
from support.triggers import (
    DAY_MS,
    HOUR_MS,
    MINUTE_MS,
    MONDAY_MS,
    BreakableFlash,
    reboot,
)

TEN_MINUTES_MS = 10 * MINUTE_MS


def timer_on(rig, name="off"):
    """The timer, and the uptimes at which it fires."""
    fired = []
    now_ms = rig.toolbox.now_ms
    return DurableTimer(rig.system, name, lambda: fired.append(now_ms())), fired


def started(ms, time_ms=None, flash=None):
    rig = Rig(flash=flash or SimulatedFlash(8), quiet=True)
    if time_ms:
        set_clock(rig.system, time_ms)
    timer, fired = timer_on(rig)
    timer.start(ms)
    return rig, timer, fired


def remaining_after_reboot(rig, time_ms=None):
    """Until it fires, also if that is only the end of its wait for the clock."""
    reboot(rig, time_ms)
    return timer_on(rig)[0]._left_ms()


class Valve(Actor):
    def __init__(self, seen, failures=()):
        self.seen, self.failures = seen, failures

    def pre_start(self):
        self.timer = DurableTimer(self.system, "off", self.ref)

    def receive(self, message):
        if type(message) is int:
            self.timer.start(message)
        elif message == "cancel":
            self.timer.cancel()
        elif message == "fail":
            raise ValueError("a fault")
        else:
            self.seen.append((message, self.system.toolbox.now_ms()))
            if self.failures:
                raise self.failures.pop()


class StoredValve(PersistentActor):
    persistence_id = "valve"
    position = "open"

    def __init__(self, is_async=False):
        self.is_async = is_async

    def pre_start(self):
        self.timer = DurableTimer(self.system, "off", self.ref)

    def receive_command(self, command):
        persist = self.persist_async if self.is_async else self.persist
        persist(command, self.receive_recover)

    def receive_recover(self, position):
        self.position = position


def test_a_timer_fires_once_on_time_and_is_then_not_running():
    rig, timer, fired = started(5000)
    rig.system.run_for(4999)
    assert (timer.remaining_ms, fired) == (1, [])
    rig.system.run_for(HOUR_MS)
    assert (timer.remaining_ms, fired) == (None, [5000])
    assert remaining_after_reboot(rig) is None


def test_a_function_gets_the_message_if_there_is_one_and_an_actor_the_name_if_not():
    rig, seen = Rig(), []
    probe = rig.probe()
    DurableTimer(rig.system, "a", seen.append, 0).start(0)
    DurableTimer(rig.system, "b", probe.ref).start(0)
    DurableTimer(rig.system, "c", probe.ref, ("shut", 2)).start(0)
    assert (probe.take(), seen) == (["b", ("shut", 2)], [0])


def test_a_second_start_replaces_the_first_and_a_cancel_outlives_a_reboot():
    rig, timer, fired = started(1000)
    rig.system.run_for(900)
    timer.start(1000)
    rig.system.run_for(1500)
    timer.start(1000)
    timer.cancel()
    rig.system.run_for(5000)
    assert fired == [1900] and remaining_after_reboot(rig) is None


def test_a_cancel_or_a_start_overtakes_a_message_that_is_already_queued():
    for command, expected in ("cancel", []), (500, [("off", 600)]):
        rig, seen = Rig(), []
        valve = rig.spawn(lambda seen=seen: Valve(seen))
        valve.tell(100)
        rig.system.run_until_idle()
        rig.toolbox.advance(100)
        valve.tell(command)
        rig.system.run_for(1000)
        assert seen == expected


def test_an_off_comes_on_time_although_its_actor_has_restarted():
    rig, seen = Rig(quiet=True), []
    valve = rig.spawn(lambda: Valve(seen))
    valve.tell(TEN_MINUTES_MS)
    rig.system.run_for(MINUTE_MS)
    valve.tell("fail")
    rig.system.run_for(HOUR_MS)
    assert seen == [("off", TEN_MINUTES_MS)]


def test_a_message_that_is_queued_behind_a_failure_arrives_once():
    rig, seen = Rig(quiet=True), []
    valve = rig.spawn(lambda: Valve(seen))
    valve.tell(100)
    rig.system.run_until_idle()
    rig.toolbox.advance(100)
    valve.tell("fail")
    rig.system.run_for(HOUR_MS)
    assert seen == [("off", 100)]


def test_a_handler_that_raises_is_tried_again_after_growing_pauses():
    rig, seen, failures = Rig(quiet=True), [], [OSError(5)] * 3
    rig.spawn(lambda: Valve(seen, failures)).tell(1000)
    rig.system.run_for(HOUR_MS)
    assert [time_ms for _, time_ms in seen] == [1000, 1100, 1300, 1700]


def test_a_function_that_keeps_raising_is_called_each_minute_and_after_a_reboot():
    def shut():
        calls.append(rig.toolbox.now_ms())
        raise OSError("no answer")

    rig, calls = Rig(quiet=True), []
    timer = DurableTimer(rig.system, "off", shut)
    timer.start(0)
    rig.system.run_for(TEN_MINUTES_MS)
    assert calls[-1] - calls[-2] == MINUTE_MS and timer.remaining_ms == 0
    assert rig.toolbox.logged[0] == (
        "/system timer 'off' failed in its function: OSError: no answer"
    )
    assert remaining_after_reboot(rig) == 0


def test_a_timer_waits_for_the_successor_of_an_actor_that_has_stopped():
    rig, seen = Rig(quiet=True), []
    valve = rig.spawn(lambda: Valve(seen))
    valve.tell(100)
    valve.tell(PoisonPill)
    rig.system.run_for(HOUR_MS)
    assert rig.toolbox.logged == [
        "/system timer 'off' is due, but its actor has stopped"
    ]
    rig.spawn(lambda: Valve(seen))
    assert seen == [("off", HOUR_MS)]


def test_through_a_backoff_supervisor_it_is_done_only_when_the_child_has_handled_it():
    class Child(Actor):
        def receive(self, message):
            if message is None:
                return self.stop()
            seen.append(self.system.toolbox.now_ms())
            if len(seen) == 1:
                raise OSError(5)

    rig, seen = Rig(quiet=True), []
    supervisor = rig.spawn(backoff_on_stop(Child, 950, 950, 0))
    timer = DurableTimer(rig.system, "off", supervisor)
    timer.start(100)
    supervisor.tell(None)
    rig.system.run_for(5000)
    assert seen == [1000, 1200] and timer.remaining_ms is None


def test_a_stashed_message_is_not_done_until_it_has_been_handled():
    class Busy(Actor):
        def receive(self, message):
            if message == "free":
                self.become(seen.append)
                self.unstash_all()
            else:
                self.stash()

    rig, seen = Rig(), []
    actor = rig.spawn(Busy)
    timer = DurableTimer(rig.system, "off", actor)
    timer.start(10)
    rig.system.run_for(HOUR_MS)
    assert (timer.remaining_ms, seen) == (0, [])
    actor.tell("free")
    rig.system.run_for(HOUR_MS)
    assert (timer.remaining_ms, seen) == (None, ["off"])


def test_an_actor_that_stops_on_the_message_has_handled_it():
    rig = Rig()
    actor = rig.spawn(Actor)
    timer = DurableTimer(rig.system, "end", actor, PoisonPill)
    timer.start(10)
    rig.system.run_for(10)
    assert (actor.is_alive(), timer.remaining_ms) == (False, None)


def test_it_is_not_done_until_the_event_that_its_handler_persists_is_stored():
    for is_async in False, True:
        rig, valve = Rig(), StoredValve(is_async)
        rig.spawn(lambda valve=valve: valve)
        release = rig.journal.hold("write_messages")
        valve.timer.start(10)
        rig.system.run_for(100)
        assert (valve.timer.remaining_ms, valve.position) == (0, "open")
        release()
        rig.system.run_for(100)
        assert (valve.timer.remaining_ms, rig.events("valve")) == (None, ["off"])


def test_it_fires_again_if_that_event_was_not_stored():
    rig = Rig(quiet=True)
    rig.spawn(backoff_on_stop(StoredValve, 1000, 1000))
    rig.journal.fail("write_messages", JournalError("broken"))
    DurableTimer(rig.system, "off", rig.system.user_guardian.children()[0]).start(10)
    rig.system.run_for(5000)
    assert rig.events("valve") == ["off"]


def test_a_target_may_start_its_own_timer_again():
    def tick():
        fired.append(rig.toolbox.now_ms())
        timer.start(700)

    rig, fired = Rig(), []
    timer = DurableTimer(rig.system, "tick", tick)
    timer.start(700)
    rig.system.run_for(2200)
    assert (fired, timer.remaining_ms) == ([700, 1400, 2100], 600)


def test_only_in_a_running_system_does_making_it_again_change_its_function():
    rig, first, first_fired = started(1000)
    with raises(ValueError, "timer 'off' has another target"):
        timer_on(rig)
    again = []
    rig.system.call_soon(lambda _: again.extend(timer_on(rig)), None)
    rig.system.run_until_idle()
    second, second_fired = again
    first.start(2000)
    assert second.remaining_ms == 2000
    rig.system.run_for(5000)
    assert (first_fired, second_fired) == ([], [2000])


def test_with_a_clock_the_time_without_power_counts():
    rig, _, _ = started(TEN_MINUTES_MS, MONDAY_MS)
    reboot(rig, MONDAY_MS + 4 * MINUTE_MS)
    _, fired = timer_on(rig)
    rig.system.run_for(HOUR_MS)
    assert fired == [6 * MINUTE_MS]
    rig, _, _ = started(TEN_MINUTES_MS, MONDAY_MS)
    assert remaining_after_reboot(rig, MONDAY_MS + DAY_MS) == 0


def test_on_a_board_that_never_had_a_clock_it_fires_at_the_next_boot():
    rig, _, _ = started(DAY_MS)
    reboot(rig)
    _, fired = timer_on(rig)
    rig.system.run_for(HOUR_MS)
    assert fired == [0] and remaining_after_reboot(rig) is None


def test_a_boot_waits_for_the_clock_a_tenth_of_the_time_and_five_minutes_at_most():
    for ms, wait_ms in (9999, 0), (TEN_MINUTES_MS, MINUTE_MS), (DAY_MS, 5 * MINUTE_MS):
        rig, _, _ = started(ms, MONDAY_MS)
        reboot(rig)
        _, fired = timer_on(rig)
        rig.system.run_for(TEN_MINUTES_MS)
        assert fired == [wait_ms]


def test_a_clock_that_comes_during_the_wait_restores_the_deadline_and_the_wait():
    rig, _, _ = started(30 * DAY_MS, MONDAY_MS)
    for day in range(1, 13):
        reboot(rig)
        timer, fired = timer_on(rig)
        rig.system.run_for(4 * MINUTE_MS)
        set_clock(rig.system, MONDAY_MS + day * DAY_MS)
        rig.system.run_until_idle()
        assert (timer.remaining_ms, fired) == ((30 - day) * DAY_MS, [])


def test_a_timer_that_was_started_before_the_clock_was_set_gets_its_date():
    for runs_on in False, True:
        rig, _, _ = started(TEN_MINUTES_MS)
        rig.system.run_for(MINUTE_MS)
        set_clock(rig.system, MONDAY_MS)
        if runs_on:
            rig.system.run_until_idle()
        assert remaining_after_reboot(rig, MONDAY_MS + MINUTE_MS) == 8 * MINUTE_MS


def test_a_loop_of_reboots_uses_up_the_wait_even_if_each_sets_the_same_time():
    for time_ms in None, MONDAY_MS:
        rig, _, _ = started(TEN_MINUTES_MS, MONDAY_MS)
        waits = []
        for _ in range(7):
            system = rig.reboot()
            rig.toolbox.advance(5)
            if time_ms:
                set_clock(system, time_ms)
            timer, fired = timer_on(rig)
            waits.append(timer._left_ms())
            assert timer.remaining_ms == 0
            system.run_for(100)
        assert waits == [59_995, 29_995, 14_995, 7495, 3745, 1870, 0] and fired == [5]


def test_the_longest_wait_is_used_up_by_the_tenth_boot():
    rig, _, _ = started(DAY_MS, MONDAY_MS)
    assert [remaining_after_reboot(rig) for _ in range(10)][-2:] == [1171, 0]


def test_waiting_for_the_clock_never_makes_a_run_longer_than_was_asked():
    for cut_at_ms in range(0, TEN_MINUTES_MS, 39_999):
        rig, _, fired = started(TEN_MINUTES_MS, MONDAY_MS)
        rig.system.run_for(cut_at_ms)
        powered_ms, left_ms = cut_at_ms, remaining_after_reboot(rig)
        while left_ms:
            powered_ms += left_ms  # The power is cut just before each wait ends.
            left_ms = remaining_after_reboot(rig)
        assert powered_ms <= TEN_MINUTES_MS


def test_a_step_of_the_clock_moves_no_deadline_before_or_after_a_reboot():
    for step_ms in DAY_MS, -DAY_MS:
        for is_announced in True, False:
            rig, timer, _ = started(TEN_MINUTES_MS, MONDAY_MS)
            rig.system.run_until_idle()
            if is_announced:
                set_clock(rig.system, MONDAY_MS + step_ms)
            else:
                rig.toolbox.set_wall_time(MONDAY_MS + step_ms)
            rig.system.run_for(MINUTE_MS)
            assert timer.remaining_ms == 9 * MINUTE_MS
            time_ms = MONDAY_MS + step_ms + 2 * MINUTE_MS
            assert remaining_after_reboot(rig, time_ms) == 8 * MINUTE_MS


def test_a_clock_from_before_the_start_is_not_believed():
    rig, _, _ = started(TEN_MINUTES_MS, MONDAY_MS)
    assert remaining_after_reboot(rig, MONDAY_MS - DAY_MS) == MINUTE_MS


def test_a_run_takes_three_entries_however_long_and_an_idle_timer_no_alarm():
    rig, timer, fired = started(2 * DAY_MS, MONDAY_MS)
    for hour in range(1, 4):
        reboot(rig, MONDAY_MS + hour * HOUR_MS)
        timer, fired = timer_on(rig)
        rig.system.run_for(1000)
    rig.system.run_for(2 * DAY_MS)
    timer.cancel()
    rig.system.run_until_idle()
    assert len(fired) == 1 and len(rig.events("$timer:off")) == 3
    assert timer not in [alarm.subject for alarm in rig.system.scheduler.alarms]


def test_a_shutdown_fires_nothing_and_leaves_it_running():
    rig, _, fired = started(5000, MONDAY_MS)
    rig.system.run_for(1000)
    rig.system.shutdown()
    assert fired == [] and remaining_after_reboot(rig, MONDAY_MS + 2000) == 3000


def test_on_a_broken_store_start_and_cancel_change_nothing_and_it_still_fires():
    rig, timer, fired = started(5000, flash=BreakableFlash(8))
    rig.flash.is_broken = True
    with raises(JournalError):
        timer.start(9000)
    with raises(JournalError):
        timer.cancel()
    rig.system.run_for(TEN_MINUTES_MS)
    assert (fired, timer.remaining_ms) == ([5000], None)
    (line,) = [line for line in rig.toolbox.logged if "timer" in line]
    assert "timer 'off' could not be stored" in line
    rig.flash.is_broken = False
    rig.system.run_for(MINUTE_MS)
    assert remaining_after_reboot(rig) is None


def test_a_boot_that_cannot_store_its_wait_does_not_wait():
    rig, _, _ = started(DAY_MS, MONDAY_MS, BreakableFlash(8))
    reboot(rig)
    rig.flash.is_broken = True
    assert timer_on(rig)[0].remaining_ms == 0


def test_no_power_cut_loses_the_off_of_a_timer_that_was_started():
    def scenario(rig, acknowledged):
        valve = StoredValve()
        rig.spawn(lambda: valve)
        valve.timer.start(20_000)
        acknowledged.append("started")
        rig.system.run_for(1000)
        set_clock(rig.system, MONDAY_MS)
        rig.system.run_for(20_000)

    def check(rig, acknowledged):
        valve = StoredValve()
        rig.spawn(lambda: valve)
        rig.system.run_for(2000)
        assert valve.timer.remaining_ms is None
        assert valve.position == "off" or not acknowledged

    assert sweep_power_cuts(scenario, check, seed=1, block_count=6) >= 56


def test_bad_arguments_are_refused_with_their_cause():
    async def coroutine():
        pass

    rig, timer, _ = started(1000)
    system = rig.system
    for ms in -1, 1.5, "10", None, True:
        with raises(ValueError, "whole milliseconds"):
            timer.start(ms)
    with raises(ValueError, "ten years"):
        timer.start(MONDAY_MS)
    for target in None, "valve", coroutine:
        with raises(TypeError, "a plain function or a local actor's ref"):
            DurableTimer(system, "off", target)
    with raises(TypeError, "name is text"):
        DurableTimer(system, print, "off")
    for name in "", " ", "é" * 101:
        with raises(ValueError, "1 to 200 bytes"):
            DurableTimer(system, name, print)
    with raises(TypeError, "takes the system first"):
        DurableTimer(rig.store, "off", print)
    assert timer.remaining_ms == 1000
    for number in range(255):
        DurableTimer(system, str(number), print)
    with raises(RuntimeError, "256 timers and schedules"):
        DurableTimer(system, "one more", print)


def test_two_live_actors_cannot_share_a_timers_name():
    rig = Rig(quiet=True)
    pump, valve = rig.probe(), rig.probe()
    DurableTimer(rig.system, "off", pump.ref).start(10)
    with raises(ValueError, "timer 'off' has another target"):
        DurableTimer(rig.system, "off", valve.ref)
    rig.system.run_for(20)
    assert (pump.messages, valve.messages) == (["off"], [])
