from perdure import DeadLetter, PoisonPill
from support.actors import inside, new_system, puppet, subscriber, tell_all
from support.checks import raises

DAY_MS = 86_400_000


def timed(*arguments, **named):
    """Starts a timer that notes when it fires."""
    system = new_system()
    ref, seen = puppet(system, mailbox_size=named.pop("mailbox_size", 1024))

    def tick(actor):
        seen.append(system.toolbox.now_ms())

    inside(system, ref, lambda a: a.start_timer("t", tick, *arguments, **named))
    return system, ref, seen


def test_a_single_timer_fires_once_on_time():
    system, _, seen = timed(100)
    system.run_for(99)
    assert seen == []
    system.run_for(1)
    system.run_for(1000)
    assert seen == [100]


def test_after_a_stall_a_fixed_delay_moves_and_a_fixed_rate_catches_up():
    for style, expected in (
        ({"repeat": True}, [100, 350, 450]),
        ({"fixed_rate": True}, [100, 350, 350, 400, 500]),
    ):
        system, _, seen = timed(100, **style)
        system.run_for(100)
        system.toolbox.advance(250)
        system.run_for(150)
        assert seen == expected


def test_timers_fire_in_order_of_time_then_of_starting():
    system = new_system()
    ref, seen = puppet(system)
    for key, ms in ("c", 20), ("a", 10), ("d", 20), ("b", 10), ("now", 0):
        ref.tell(lambda actor, key=key, ms=ms: actor.start_timer(key, key, ms))
    system.run_until_idle()
    assert seen == ["now"]
    system.run_for(20)
    assert seen == ["now", "a", "b", "c", "d"]


def test_a_cancelled_or_replaced_timers_message_never_arrives_even_if_queued():
    for action, expected in (
        (lambda actor: actor.cancel_timer("t"), []),
        (lambda actor: actor.start_timer("t", "new", 5), ["new"]),
    ):
        system, ref, seen = timed(10, repeat=True)
        ref.tell(action)
        system.toolbox.advance(10)
        system.run_for(100)
        assert seen == expected


def test_restart_and_stop_cancel_timers():
    for ending in ValueError(), PoisonPill:
        system, ref, seen = timed(10, repeat=True)
        ref.tell(ending)
        system.toolbox.advance(10)
        system.run_for(100)
        assert seen == [] and system.scheduler.alarms == []
        assert system.event_stream.dead_letter_count == 0


def test_a_timer_of_30_days_fires_once_on_time_across_wraparounds():
    system, _, seen = timed(30 * DAY_MS)
    system.run_for(70 * DAY_MS)
    assert seen == [30 * DAY_MS]


def test_a_full_mailbox_takes_one_message_of_a_timer_and_reports_the_rest():
    system, ref, seen = timed(10, fixed_rate=True, mailbox_size=1)
    dead = subscriber(system, DeadLetter)
    system.toolbox.advance(30)
    tell_all(system, ref, "fills it")
    assert seen == ["fills it", 30]
    dead.expect(DeadLetter, DeadLetter)


def test_bad_timer_delays_are_refused():
    def start(actor):
        for delay, repeat in (-1, False), (0.5, False), ("1", False), (0, True):
            with raises(ValueError, "delay_ms must be whole milliseconds"):
                actor.start_timer("t", "tick", delay, repeat)

    system = new_system()
    inside(system, puppet(system)[0], start)
