from perdure.mqtt import MqttError, topic_level
from perdure.mqtt.topics import matches
from support.checks import raises
from support.mqtt import Bench, ScriptedClient


def test_filters_match_as_the_standard_says():
    for pattern, hits, misses in (
        ("a/b", "a/b", "a a/b/ A/b /a/b a/bc"),
        ("a/#", "a a/ a/b a/b/c", "ab b/a"),
        ("a/+", "a/ a/b", "a a/b/c"),
        ("+", "a", "/a a/ $a"),
        ("+/+", "/a a/b /", "a $SYS/a"),
        ("#", "a / a/$b", "$SYS $SYS/a"),
        ("$SYS/#", "$SYS $SYS/a", "SYS/a"),
        ("+/b/#", "a/b /b/c", "a a/c"),
    ):
        for topic in hits.split():
            assert matches(pattern, topic), (pattern, topic)
        for topic in misses.split():
            assert not matches(pattern, topic), (pattern, topic)


def test_topic_level_turns_any_text_into_one_distinct_level():
    assert topic_level("north_Meter-2") == "north_Meter-2"
    assert topic_level("$a/+#\0 é%2F") == "%24a%2F%2B%23%00%20%C3%A9%252F"


def test_a_topic_that_a_broker_would_hang_up_on_is_refused_at_once():
    client = Bench().client
    unwelcome = [chr(code) for code in (0, 10, 0x7F, 0x9F, 0xFDD0, 0xFFFF, 0x1FFFE)]
    for topic in ["", None, b"a", "a" * 513, "é" * 257, chr(0xD800)] + unwelcome:
        with raises(ValueError, "a topic is 1 to 512 bytes of text"):
            client.publish(topic, b"")
    for topic in "a/+", "#", "C#":
        with raises(ValueError, "topic_level()"):
            client.publish(topic, b"")
    for topic in "a" * 512, "Küche/温度 1", "/", "$aws/a", chr(0x1F4A7):
        client.publish(topic, b"")


def test_a_payload_is_bytes_or_text_within_the_limit():
    client = Bench(max_message_bytes=64).client
    client.publish("abcd", bytearray(60))
    with raises(ValueError, "over max_message_bytes"):
        client.publish("abcd", "é" * 31)
    for payload in 5, None, {}:
        with raises(TypeError, "bytes or text"):
            client.publish("a", payload)


def test_a_wildcard_fills_a_level_and_subscriptions_are_limited():
    bench = Bench()
    subscribe, ref = bench.client.subscribe, bench.probe.ref
    for pattern in "a#", "#/a", "a/+b", "++", "", "a\0":
        with raises(ValueError):
            subscribe(pattern, ref)
    for qos in 2, 1.0, "1":
        with raises(ValueError, "qos"):
            subscribe("a", ref, qos)
    with raises(ValueError, "a ref"):
        subscribe("a", print)
    for number in list(range(16)) + [0]:
        subscribe("+/%d/#" % number, ref)
    with raises(MqttError, "16 subscriptions"):
        subscribe("more", ref)


def test_bad_options_are_named_and_no_password_is_shown():
    system = Bench().system
    for broker, client_id, options, cause in (
        ("http://a:sesame@b", "a", {}, "mqtt://host:1883"),
        ("mqtt://b", "", {}, "a client id"),
        ("mqtt://b", "a", {"password": "sesame"}, "needs a user"),
        ("mqtt://b", "a", {"user": "u", "password": "sesame\n"}, "a password is"),
        ("mqtt://b", "a", {"tls": True}, "mqtts://"),
        ("mqtt://b", "a", {"topic_prefix": "a/#"}, "wildcard"),
        ("mqtt://b", "a", {"keep_alive_ms": 60}, "keep_alive_ms"),
        ("mqtt://b", "a", {"max_message_bytes": "1"}, "max_message_bytes"),
    ):
        with raises(ValueError, cause) as caught:
            ScriptedClient(system, broker, client_id, **options)
        assert "sesame" not in str(caught.error)
    assert ScriptedClient(system, "b", "a/#").topic_prefix == "perdure/a%2F%23"
