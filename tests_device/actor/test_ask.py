from perdure import PENDING, AskTimeout, DeadLetter, Failure, Future, PoisonPill, failed
from perdure.testkit import Probe
from support.actors import new_system, puppet, subscriber, tell_all
from support.checks import raises


def test_ask_gives_the_first_reply_and_later_ones_are_dead_letters():
    system = new_system()
    (ref, _), dead = puppet(system), subscriber(system, DeadLetter)
    future = ref.ask(lambda actor: (actor.reply(None), actor.reply(2)))
    assert future.poll() is PENDING
    assert [letter.message for letter in dead.take()] == [2]
    assert future.poll() is None and system.scheduler.alarms == []


def test_ask_times_out_even_if_the_receiver_raised():
    system = new_system()
    future = puppet(system, "p")[0].ask(ValueError(), 200)
    system.run_for(199)
    assert future.poll() is PENDING
    system.run_for(1)
    with raises(AskTimeout, "/user/p did not reply within 200 ms"):
        future.poll()


def test_asking_a_dead_or_full_actor_fails_at_once():
    system = new_system()
    ref, _ = puppet(system, "p", mailbox_size=1)
    ref.tell(PoisonPill)
    with raises(AskTimeout, "/user/p has a full mailbox"):
        ref.ask("x").poll()
    tell_all(system, ref)
    with raises(AskTimeout, "/user/p has stopped"):
        ref.ask("x").poll()


def test_ask_needs_a_positive_timeout():
    ref, _ = puppet(new_system())
    for timeout in 0, -1, None, 1.5:
        with raises(ValueError, "timeout_ms"):
            ref.ask("x", timeout)


def test_a_futures_value_or_failure_is_piped_as_a_message():
    system = new_system()
    probe, error = Probe(system), KeyError()
    system.pipe(failed(error), probe.ref)
    system.pipe(puppet(system)[0].ask(lambda actor: actor.reply(7)), probe.ref)
    failure, value = probe.take()
    assert (type(failure), failure.error, value) == (Failure, error, 7)


def test_a_pipe_does_not_poll_a_future_that_waits_for_a_promise():
    system = new_system()
    probe, promise = Probe(system), Future()

    def steps():
        return (yield from promise)

    system.pipe(Future(steps()), probe.ref)
    probe.expect()
    assert system.run_slice() is None
    promise.set_result("done")
    probe.expect("done")


def test_a_generator_that_yields_bare_is_polled_each_ms_and_lets_run_until_idle_return():
    system, times = new_system(), []
    probe = Probe(system)

    def steps():
        for _ in range(3):
            times.append(system.toolbox.now_ms())
            yield
        return "done"

    system.pipe(Future(steps()), probe.ref)
    probe.expect()
    assert times == [0]
    system.run_for(3)
    probe.expect("done")
    assert times == [0, 1, 2]
