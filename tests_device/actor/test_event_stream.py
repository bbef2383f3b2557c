from perdure import Actor, DeadLetter, ExtensionId, PoisonPill, UnhandledMessage
from support.actors import Puppet, is_stopped, new_system, puppet, subscriber, tell_all
from support.checks import raises


class Alarm:
    pass


class Leak(Alarm):
    pass


def test_subscriptions_cover_subclasses_and_overlapping_ones_deliver_once():
    system = new_system()
    both, leaks = subscriber(system, Alarm), subscriber(system, Leak)
    system.event_stream.subscribe(both.ref, Leak)
    alarm, leak = Alarm(), Leak()
    for event in alarm, leak, "other":
        system.event_stream.publish(event)
    both.expect(alarm, leak)
    leaks.expect(leak)
    system.event_stream.unsubscribe(both.ref, Alarm)
    for event in alarm, leak:
        system.event_stream.publish(event)
    both.expect(leak)


def test_a_stopped_subscriber_is_removed():
    system = new_system()
    tell_all(system, subscriber(system, Alarm).ref, PoisonPill)
    system.event_stream.publish(Alarm())
    assert system.event_stream.dead_letter_count == 0


def test_messages_to_stopped_actors_and_replies_without_a_sender_are_dead_letters():
    system = new_system()
    (ref, _), dead = puppet(system), subscriber(system, DeadLetter)
    tell_all(system, ref, lambda actor: actor.reply("to nobody"), PoisonPill)
    ref.tell("too late", dead.ref)
    assert [(it.message, it.sender, it.recipient) for it in dead.take()] == [
        ("to nobody", ref, None),
        ("too late", dead.ref, ref),
    ]


def test_ten_dead_letters_are_logged_then_none_for_five_minutes():
    system = new_system()
    ref, _ = puppet(system)
    tell_all(system, ref, PoisonPill, *range(12))
    logged = system.toolbox.logged
    assert len(logged) == 10 and "five minutes" in logged[-1]
    system.run_for(299_999)
    ref.tell("quiet")
    assert len(logged) == 10
    system.run_for(1)
    ref.tell("logged")
    assert len(logged) == 11 and system.event_stream.dead_letter_count == 14


def test_dead_letters_never_loop():
    class Chatty(Actor):
        def receive(self, letter):
            seen.append(letter.message)
            self.reply("to nobody")
            letter.recipient.tell("again")

    system, seen = new_system(), []
    system.event_stream.subscribe(system.spawn(Chatty, mailbox_size=1), DeadLetter)
    ref = system.spawn(lambda: Puppet([]))
    tell_all(system, ref, PoisonPill, "first", "overflows the subscriber")
    assert seen == ["first"]


class Counter(ExtensionId):
    def create_extension(self, system):
        return []


class UsesCounter(ExtensionId):
    def create_extension(self, system):
        return {"counter": system.register_extension(Counter())}


def test_an_extension_is_created_once_per_system_and_may_use_others():
    system, other = new_system(), new_system()
    assert system.extension(Counter) is None
    counter = system.register_extension(UsesCounter())["counter"]
    assert system.register_extension(Counter()) is counter is system.extension(Counter)
    assert other.register_extension(Counter()) is not counter


def test_an_extension_that_needs_itself_is_refused_and_leaves_no_trace():
    class Circular(ExtensionId):
        def create_extension(self, system):
            return system.register_extension(self)

    system = new_system()
    with raises(RuntimeError, "Circular needs itself"):
        system.register_extension(Circular())
    assert system._extensions == {}
    with raises(TypeError, "not an instance"):
        system.register_extension(Counter)


class Relay(Actor):
    """Tells `target` "note" for each message: once, twice, or after a delay."""

    def __init__(self, target, how):
        self.target, self.how = target, how

    def receive(self, message):
        if self.how == "later" and message != "due":
            self.start_timer("note", "due", 100)
        else:
            for _ in range(2 if self.how == "twice" else 1):
                self.target.tell("note")


def chain(system, target, *ways):
    for how in ways:
        target = system.spawn(lambda target=target, how=how: Relay(target, how))
    return target


def test_a_dead_letter_forwarded_through_helpers_to_a_stopped_actor_does_not_loop():
    for ways, count in (("once", "once"), 2), (("twice", "later", "once", "once"), 3):
        system = new_system()
        gone, letters = puppet(system)[0], subscriber(system, DeadLetter)
        system.stop(gone)
        system.event_stream.subscribe(chain(system, gone, *ways), DeadLetter)
        system.run_until_idle()
        gone.tell("first")
        system.run_for(10_000)
        assert system.event_stream.dead_letter_count == count
        assert [letter.message for letter in letters.take()] == ["first"]


def test_unrelated_dead_letters_of_a_subscribers_helper_are_still_published():
    system = new_system()
    gone, letters = puppet(system)[0], subscriber(system, DeadLetter)
    system.stop(gone)
    helper = chain(system, gone, "once")
    system.event_stream.subscribe(chain(system, helper, "once"), DeadLetter)
    tell_all(system, helper, *range(100))
    assert len(letters.take()) == 100
    assert system.event_stream.dead_letter_count == 200


def test_an_unhandled_message_forwarded_to_an_actor_that_handles_nothing_does_not_loop():
    system = new_system()
    deaf, unhandled = system.spawn(Actor), subscriber(system, UnhandledMessage)
    system.event_stream.subscribe(chain(system, deaf, "once", "once"), UnhandledMessage)
    tell_all(system, deaf, "first")
    assert [event.message for event in unhandled.take()] == ["first"]


def test_a_terminated_that_is_left_unhandled_is_logged_and_the_watcher_goes_on():
    class Careless(Actor):
        def pre_start(self):
            self.watch(target)

    system = new_system()
    target = puppet(system, "target")[0]
    watcher = system.spawn(Careless, "watcher")
    system.run_until_idle()
    system.stop(target)
    assert not is_stopped(system, watcher)
    assert system.toolbox.logged == [
        "/user/watcher did not handle the Terminated of /user/target"
    ]
