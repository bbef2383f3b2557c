"""Retained messages, and those that the broker queued while the board was away."""

from perdure import Actor, backoff_on_failure
from perdure.testkit import Probe
from support.mqtt import (
    PINGREQ,
    PINGRESP,
    SESSION_PRESENT,
    Bench,
    puback,
    publish,
    subscribed,
)


class Broker(Bench):
    """Answers each SUBSCRIBE, for "#", with all that is in `retained`."""

    def __init__(self, **retained):
        super().__init__()
        self.retained = retained
        self.subscribes = 0
        self.seen = []

    def serve(self, sent=b""):
        sent += self.take()
        while b"\x82\x06" in sent:
            self.subscribes += 1
            assert self.subscribes < 50, "it subscribes without end"
            at = sent.index(b"\x82\x06")
            answer = b"\x90\x03" + sent[at + 2 : at + 4] + b"\x01"
            for topic in sorted(self.retained):
                answer += publish(topic.encode(), self.retained[topic], flags=1)
            sent = sent[at + 8 :] + self.say(answer)

    def connect(self):
        self.serve(self.accept())

    def reconnect(self):
        self.hang_up()
        self.connect()

    def send(self, topic, payload, retain=False):
        if retain:
            self.retained[topic] = payload
        self.serve(self.say(publish(topic.encode(), payload)))

    def failures(self):
        return len(self.logged(" failed"))


class Setpoint(Actor):
    def __init__(self, broker, retained=True):
        self.broker, self.retained = broker, retained

    def pre_start(self):
        self.broker.client.subscribe("#", self.ref, retained=self.retained)

    def receive(self, message):
        self.broker.seen.append(int(message.payload))


def started(actor=Setpoint, **retained):
    broker = Broker(**retained)
    broker.actor = broker.system.spawn(lambda: actor(broker))
    broker.connect()
    return broker


def test_a_retained_command_is_not_delivered_unless_it_is_asked_for():
    broker = started(lambda broker: Setpoint(broker, False), a=b"1", b=b"7.5")
    broker.send("a", b"2", retain=True)
    broker.send("a", b"3")
    broker.reconnect()
    assert broker.seen == [2, 3] and broker.failures() == 0
    assert broker.logged("ignores a retained message on 'a'; retained=True")


def test_an_actor_that_restarts_keeps_its_subscription_without_asking_again():
    broker = started(lambda broker: Setpoint(broker, False))
    broker.send("a", b"7.5", retain=True)
    broker.send("a", b"8")
    assert (broker.seen, broker.failures(), broker.subscribes) == ([8], 1, 1)


def test_retained_state_arrives_once_and_again_only_when_it_has_changed():
    broker = started(a=b"1", b=b"2")
    broker.reconnect()
    broker.send("a", b"3", retain=True)
    broker.reconnect()
    assert broker.seen == [1, 2, 3]
    broker.retained["a"] = b"1"
    broker.reconnect()
    assert broker.seen == [1, 2, 3, 1] and broker.client.dropped == 0


def test_a_message_that_is_not_retained_always_arrives_even_if_it_repeats():
    broker = started(a=b"1")
    broker.send("a", b"1")
    assert broker.seen == [1, 1]


def test_only_the_actor_that_subscribes_gets_the_retained_messages():
    broker = started(a=b"1")
    commands, state = Probe(broker.system), Probe(broker.system)
    broker.client.subscribe("#", commands.ref)
    broker.client.subscribe("#", state.ref, retained=True)
    broker.serve()
    assert broker.seen == [1] and commands.messages == []
    assert [(each.payload, each.retained) for each in state.messages] == [(b"1", True)]


def test_a_retained_message_fails_its_actor_once_and_the_others_reach_the_restart():
    broker = started(a=b"1", b=b"7.5")
    assert broker.seen == [1, 1] and broker.failures() == 1
    broker.reconnect()
    broker.send("c", b"8.5", retain=True)
    assert broker.seen == [1, 1, 1] and broker.failures() == 2
    broker.retained["b"] = b"7"
    broker.reconnect()
    assert broker.seen == [1, 1, 1, 7] and broker.failures() == 2


def test_a_retained_message_fails_an_actor_under_a_backoff_supervisor_once():
    broker = Broker(a=b"7.5", b=b"2")
    broker.system.spawn(backoff_on_failure(lambda: Setpoint(broker), 100, 100))
    broker.connect()
    for _ in range(10):
        broker.system.run_for(200)
        broker.serve()
    assert (broker.seen[-1:], broker.failures(), broker.subscribes) == ([2], 1, 2)


def test_an_actor_that_fails_on_a_retained_message_only_later_stops_getting_it():
    class Deferring(Setpoint):
        def receive(self, message):
            if type(message) is bytes:
                int(message)
            self.ref.tell(message.payload)

    broker = started(Deferring, a=b"7.5")
    broker.reconnect()
    assert broker.failures() == 4 and len(broker.logged("keeps restarting")) == 1


def test_each_short_lived_subscriber_gets_the_retained_message():
    class Reading(Setpoint):
        def receive(self, message):
            super().receive(message)
            self.stop()

    broker = started(Reading, a=b"1")
    for _ in range(20):
        broker.system.spawn(lambda: Reading(broker))
        broker.serve()
    assert broker.seen == [1] * 21


def test_a_subscription_remembers_64_topics_and_the_rest_come_again():
    broker = started(**{"t%02d" % number: b"%d" % number for number in range(66)})
    broker.reconnect()
    assert broker.seen == list(range(66)) + [64, 65]


def resumed(bench):
    """Reconnects to a kept session. Returns the PUBACK for "online", still unsent."""
    bench.hang_up()
    bench.await_connect()
    return b"\x40\x02" + bench.say(SESSION_PRESENT).split(b"online")[0][-2:]


def marks(probe):
    return [(each.payload, each.queued) for each in probe.take()]


def test_messages_are_marked_queued_until_a_ping_is_answered_with_no_message_before_it():
    bench = subscribed()
    answer = resumed(bench)
    assert bench.say(publish(b"a", b"1", 1) + answer) == puback(1) + PINGREQ
    # The acknowledgement has made room for more.
    assert bench.say(publish(b"a", b"2", 2)) == puback(2) + PINGREQ
    assert bench.say(PINGRESP) == b""
    assert bench.say(publish(b"a", b"3", 3)) == puback(3) + PINGREQ
    assert bench.say(PINGRESP * 2 + publish(b"a", b"4", 4)) == puback(4)
    assert marks(bench.probe) == [
        (b"1", True),
        (b"2", True),
        (b"3", True),
        (b"4", False),
    ]


def test_no_message_is_marked_queued_with_an_empty_queue_or_a_new_session():
    bench = subscribed()
    assert bench.say(resumed(bench) + publish(b"a", b"1", 1)) == puback(1)
    bench.hang_up()
    bench.accept()
    bench.say(publish(b"a", b"2", 1))
    assert marks(bench.probe) == [(b"1", False), (b"2", False)]


def test_an_unbroken_stream_of_messages_is_not_marked_queued_for_ever():
    bench = subscribed()
    resumed(bench)
    queued = 0
    for _ in range(41):
        bench.say(publish(b"a") * 50)
        queued += sum([each.queued for each in bench.probe.take()])
    assert queued == 2000


def test_a_subscriber_of_qos_0_gets_nothing_queued_though_another_shares_its_filter():
    bench = subscribed()
    prompt = Probe(bench.system)
    bench.client.subscribe("#", prompt.ref, qos=0)
    answer = resumed(bench)
    bench.say(publish(b"a", b"old", 1) + answer)
    bench.say(PINGRESP + publish(b"a", b"new", 2))
    assert marks(bench.probe) == [(b"old", True), (b"new", False)]
    assert marks(prompt) == [(b"new", False)]
