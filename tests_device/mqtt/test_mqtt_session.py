from perdure import PENDING, Actor
from perdure.mqtt import MqttConnected, MqttDisconnected, MqttError, MqttRefused
from support.checks import raises
from support.mqtt import (
    CONNACK,
    PINGREQ,
    PINGRESP,
    Bench,
    framed,
    puback,
    publish,
    subscribed,
    text,
)

STATUS = b"perdure/north/status"


def test_the_client_connects_with_a_kept_session_and_a_retained_will_then_says_online():
    bench = Bench(user="ü", password="p", keep_alive_ms=1500)
    fields = b"".join(map(text, [b"north", STATUS, b"offline", b"\xc3\xbc", b"p"]))
    assert bench.take() == framed(0x10, b"\x00\x04MQTT\x04\xec\x00\x02" + fields)
    assert not bench.client.connected
    assert bench.say(CONNACK) == publish(STATUS, b"online", 1, flags=1)
    assert bench.client.connected


def test_a_publication_completes_on_its_own_acknowledgement():
    bench = Bench()
    first = bench.client.publish("a", "x" * 200)
    second = bench.client.publish("b", b"", retain=True)
    long = b"\x32\xcd\x01\x00\x01a\x00\x02" + b"x" * 200
    assert bench.accept() == long + b"\x33\x05\x00\x01b\x00\x03"
    assert first.poll() is PENDING
    bench.say(puback(2))
    assert (first.poll(), second.poll()) == (None, PENDING)


def test_after_a_lost_connection_the_client_resubscribes_and_resends_with_the_same_ids():
    bench = subscribed()
    bench.client.publish("a", b"1")
    bench.client.publish("a", b"2")
    assert bench.take() == publish(b"a", b"1", 3) + publish(b"a", b"2", 4)
    bench.hang_up()
    bench.client.publish("a", b"3")
    assert bench.accept() == b"\x82\x06\x00\x06\x00\x01#\x01"
    assert bench.say(b"\x90\x03\x00\x06\x01") == publish(b"a", b"1", 3, flags=8)
    assert bench.say(puback(3)) == publish(b"a", b"2", 4, flags=8)
    assert bench.say(puback(4)) == publish(b"a", b"3", 7)


def test_a_full_socket_leaves_requests_uncopied_until_it_has_room():
    bench = subscribed()
    bench.client.wire.is_full = True
    for _ in range(5):
        bench.client.publish("a", bytes(1000))
    assert bench.take() == b"" and bench.client.unsent_bytes < 1100
    bench.client.wire.is_full = False
    wanted = [publish(b"a", bytes(1000), number) for number in range(3, 8)]
    assert bench.say(puback(3)) == b"".join(wanted)


def test_packet_ids_wrap_around_zero():
    bench = subscribed()
    bench.client._last_id = 65535
    bench.client.publish("a", b"")
    assert bench.take() == publish(b"a", b"", 1)


def test_each_refusal_is_named_published_once_and_tried_again():
    bench = Bench()
    for event in MqttConnected, MqttDisconnected:
        bench.system.event_stream.subscribe(bench.probe.ref, event)
    for code in 1, 2, 3, 4, 5, 5, 5:
        bench.await_connect()
        bench.say(b"\x20\x02\x00" + bytes([code]))
        assert type(bench.client.error) is MqttRefused
    assert [str(event.error)[19:] for event in bench.probe.take()] == [
        "service (code 1)",
        "the client id (code 2)",
        "service (code 3)",
        "the user or password (code 4)",
        "the user or password (code 5)",
    ]
    bench.accept()
    bench.probe.expect(MqttConnected)
    assert bench.client.error is None


def test_a_refused_subscription_fails_and_is_asked_for_on_the_next_connection():
    bench = Bench()
    granted = bench.client.subscribe("a/+", bench.probe.ref, qos=0)
    assert bench.accept() == b"\x82\x08\x00\x02\x00\x03a/+\x00"
    bench.say(b"\x90\x03\x00\x02\x80")
    with raises(MqttRefused, "'a/+'"):
        granted.poll()
    assert bench.client.connected and len(bench.logged("refuses the filter")) == 1
    bench.hang_up()
    assert bench.accept().endswith(b"a/+\x00")


def test_the_broker_forgets_a_filter_when_its_last_actor_does():
    bench = subscribed()
    other = Bench().probe.ref
    bench.client.subscribe("#", other, qos=0)
    assert bench.take().endswith(b"#\x01")
    bench.say(b"\x90\x03\x00\x03\x01")
    assert bench.client.unsubscribe("#", other).poll() is None
    done = bench.client.unsubscribe("#", bench.probe.ref)
    assert bench.take() == b"\xa2\x05\x00\x04\x00\x01#"
    bench.say(b"\xb0\x02\x00\x04")
    assert done.poll() is None
    bench.hang_up()
    assert bench.accept() == b""


def test_the_client_pings_and_disconnects_from_a_silent_broker():
    bench = subscribed(keep_alive_ms=2000)
    for _ in range(3):
        bench.system.run_for(1000)
        assert bench.say(PINGRESP) == PINGREQ
    bench.system.run_for(2000)
    assert not bench.client.connected and "does not answer" in str(bench.client.error)


def test_a_broker_that_answers_pings_but_never_acknowledges_gets_the_message_again():
    bench = Bench(keep_alive_ms=2000)
    done = bench.client.publish("a", b"")
    for attempt in range(8):
        assert bench.accept() == publish(b"a", b"", 2, flags=8 if attempt else 0)
        while bench.client.connected:
            bench.say(PINGRESP)
            bench.system.run_for(40)
        assert "does not acknowledge" in str(bench.client.error)
    assert done.poll() is PENDING


def test_a_silent_network_is_never_taken_for_a_refusal():
    bench = Bench(keep_alive_ms=2000)
    done = bench.client.publish("a", b"")
    for _ in range(8):
        bench.accept()
        bench.system.run_for(2000)
        assert not bench.client.connected
    assert done.poll() is PENDING


def test_a_message_that_the_broker_keeps_hanging_up_on_is_dropped_for_the_next():
    bench = Bench()
    poison = bench.client.publish("a", b"")
    bench.client.publish("b", b"")
    for _ in range(5):
        assert poison.poll() is PENDING and bench.accept()[4:5] == b"a"
        bench.hang_up()
    with raises(MqttRefused, "hangs up"):
        poison.poll()
    assert bench.accept()[4:5] == b"b" and bench.client.dropped == 1


def test_only_32_requests_wait_and_a_shutdown_fails_them():
    bench = Bench()
    futures = [bench.client.publish("a", b"") for _ in range(40)]
    assert [future.poll() for future in futures[:32]] == [PENDING] * 32
    assert bench.client.dropped == 8 and len(bench.logged("32 requests")) == 4
    bench.system.shutdown()
    for future in futures + [bench.client.publish("a", b"")]:
        with raises(MqttError):
            future.poll()


def test_no_more_than_24_requests_are_in_flight():
    bench = subscribed()
    for _ in range(26):
        bench.client.publish("a", b"")
    assert bench.take() == b"".join([publish(b"a", b"", n) for n in range(3, 27)])
    assert bench.say(puback(3)) == publish(b"a", b"", 27)


def test_a_queue_full_of_messages_does_not_keep_out_a_change_of_subscriptions():
    bench = subscribed()
    for _ in range(32):
        bench.client.publish("a", b"")
    bench.client.subscribe("b", bench.probe.ref)
    bench.client.unsubscribe("#", bench.probe.ref)
    sent = bench.take() + b"".join([bench.say(puback(n)) for n in range(3, 35)])
    assert sent.endswith(b"\x82\x06\0\x23\0\1b\1" + b"\xa2\x05\0\x24\0\1#")


def test_an_actor_that_subscribes_at_each_restart_does_not_fill_the_queue():
    bench = Bench()
    futures = [bench.client.subscribe("a", bench.probe.ref) for _ in range(100)]
    bench.client.publish("b", b"")
    assert bench.accept() == b"\x82\x06\0\2\0\1a\1" + publish(b"b", b"", 3)
    bench.say(b"\x90\x03\0\2\1")
    assert [future.poll() for future in futures] == [None] * 100


def test_the_filter_of_an_actor_that_has_stopped_is_not_asked_for_again():
    bench = Bench()
    actor = bench.system.spawn(Actor)
    subscribed(actor, bench)
    bench.system.stop(actor)
    bench.hang_up()
    assert bench.accept() == b""
