from perdure import DeadLetter, PoisonPill, backoff_on_failure, backoff_on_stop
from perdure.testkit import Probe
from support.actors import Puppet, is_stopped, new_system, subscriber, tell_all
from support.checks import raises


def supervised(backoff, random_factor=0, seed=0):
    system, starts, seen = new_system(seed), [], []

    def child():
        starts.append(system.toolbox.now_ms())
        return Puppet(seen)

    ref = system.spawn(backoff(child, 100, 500, random_factor))
    system.run_until_idle()
    return system, ref, starts, seen


def delay_after(system, ref, starts, message):
    count, ended = len(starts), system.toolbox.now_ms()
    tell_all(system, ref, message)
    while len(starts) == count:
        system.run_for(1)
    return starts[-1] - ended


def test_the_backoff_doubles_up_to_the_maximum_and_resets_once_a_child_survives():
    system, ref, starts, _ = supervised(backoff_on_failure)
    delays = [delay_after(system, ref, starts, ValueError()) for _ in range(5)]
    assert delays == [100, 200, 400, 500, 500]
    system.run_for(99)
    assert delay_after(system, ref, starts, ValueError()) == 500
    system.run_for(100)
    assert delay_after(system, ref, starts, ValueError()) == 100


def test_jitter_lengthens_the_delay_by_at_most_the_random_factor():
    delays = set()
    for seed in range(8):
        system, ref, starts, _ = supervised(backoff_on_stop, 0.5, seed)
        delays.add(delay_after(system, ref, starts, Puppet.stop))
    assert len(delays) > 4 and min(delays) >= 100 and max(delays) <= 150


def test_messages_between_children_are_dead_letters_and_others_keep_their_sender():
    system, ref, _, seen = supervised(backoff_on_failure)
    dead, probe = subscriber(system, DeadLetter), Probe(system)
    tell_all(system, ref, ValueError())
    ref.tell("between")
    assert [letter.message for letter in dead.take()] == ["between"]
    system.run_for(100)
    ref.tell(lambda actor: actor.reply("back"), probe.ref)
    probe.expect("back")


def test_on_failure_backoff_ends_when_its_child_just_stops():
    system, ref, _, _ = supervised(backoff_on_failure)
    tell_all(system, ref, Puppet.stop)
    assert is_stopped(system, ref)


def test_on_stop_backoff_leaves_exceptions_to_an_ordinary_restart():
    system, ref, starts, _ = supervised(backoff_on_stop)
    tell_all(system, ref, ValueError())
    assert starts == [0, 0]
    tell_all(system, ref, PoisonPill)
    system.run_for(1000)
    assert starts == [0, 0] and is_stopped(system, ref)


def test_bad_backoff_delays_are_refused():
    with raises(ValueError, "max_ms must be whole milliseconds, 100 or more"):
        backoff_on_stop(Puppet, 100, 50)


def test_a_poison_pill_lets_the_child_finish_and_ends_the_supervisor():
    for supervise in backoff_on_stop, backoff_on_failure:
        system, seen = new_system(), []
        ref = system.spawn(supervise(lambda seen=seen: Puppet(seen), 100, 100))
        tell_all(system, ref, 0, 1, 2, PoisonPill)
        assert seen == [0, 1, 2] and is_stopped(system, ref)


def test_a_poison_pill_between_two_children_ends_the_supervisor():
    system = new_system()
    ref = system.spawn(backoff_on_stop(lambda: Puppet([]), 100, 100))
    tell_all(system, ref, lambda actor: actor.stop())
    tell_all(system, ref, PoisonPill)
    assert is_stopped(system, ref)
