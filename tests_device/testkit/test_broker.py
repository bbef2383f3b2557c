from perdure.mqtt import MqttError
from perdure.persistence import Outbox
from perdure.testkit import Rig, sweep_power_cuts
from support.checks import raises
from support.mqtt import CONNACK, framed, publish, text

STATUS = "perdure/north/status"
CONNECT = framed(0x10, text(b"MQTT") + b"\x04\x02\x00\x00" + text(b"raw"))


def with_broker(**options):
    rig = Rig(quiet=True)
    return rig, rig.add_broker("north", **options)


def listener(rig, topic_filter, **options):
    probe = rig.probe()
    rig.system.mqtt.subscribe(topic_filter, probe.ref, **options)
    return probe


def heard(probe):
    return [
        (each.topic, each.payload, each.retained, each.queued) for each in probe.take()
    ]


def forward_log(rig):
    log = rig.store.log("soil")
    to = rig.system.mqtt.destination(lambda event: ("soil", str(event.payload)))
    rig.spawn(lambda: Outbox("soil", to))
    return log


def test_what_an_app_publishes_is_acknowledged_and_listed_in_no_time():
    rig, broker = with_broker()
    assert rig.wait(rig.system.mqtt.publish("a/b", "ü" * 900, retain=True)) is None
    rig.system.mqtt.publish("a/c", b"2")
    assert broker.payloads("a/+") == ["ü".encode() * 900, b"2"]
    first = broker.messages()[0]
    assert (first.topic, first.qos, first.retain) == (STATUS, 1, True)
    assert (first.client_id, broker.clients()) == ("north", ["north"])
    assert (broker.retained("a/b"), broker.retained("a/c")) == (
        "ü".encode() * 900,
        None,
    )
    assert rig.toolbox.now_ms() == 0


def test_a_subscriber_gets_what_matches_and_a_retained_message_if_it_asks():
    rig, broker = with_broker()
    broker.publish("set/minutes", "10", retain=True)
    probe = listener(rig, "set/#", retained=True)
    broker.publish("other", "x")
    broker.publish("set/valve", b"open", qos=0)
    assert heard(probe) == [
        ("set/minutes", b"10", True, False),
        ("set/valve", b"open", False, False),
    ]
    assert broker.payloads("set/#") == []


def test_the_will_comes_one_and_a_half_keep_alives_after_a_power_cut():
    for off_ms, statuses in (15_000, []), (15_001, [b"offline"]):
        rig, broker = with_broker(keep_alive_ms=10_000)
        assert broker.retained(STATUS) == b"online"
        rig.reboot(off_ms=off_ms)
        assert broker.payloads(STATUS) == [b"online"] + statuses + [b"online"]


def test_an_idle_client_stays_connected_for_a_day():
    rig, broker = with_broker()
    rig.system.run_for(86_400_000)
    assert broker.payloads() == [b"online"] and rig.toolbox.logged == []


def test_commands_wait_in_the_session_while_the_app_is_away():
    rig, broker = with_broker()
    listener(rig, "valve")
    rig.system.run_until_idle()
    rig.system.shutdown()
    for number in range(30):
        broker.publish("valve", str(number))
    rig.reboot()
    queued = [("valve", str(number).encode(), False, True) for number in range(30)]
    assert heard(listener(rig, "valve")) == queued


def test_a_stopped_broker_refuses_and_may_forget():
    for forget, retained in (False, b"10"), (True, None):
        rig, broker = with_broker()
        broker.publish("minutes", "10", retain=True)
        broker.stop(forget)
        rig.system.run_for(60_000)
        assert isinstance(rig.system.mqtt.error, MqttError) and broker.clients() == []
        with raises(RuntimeError, "stopped"):
            broker.publish("a", "b")
        broker.start()
        rig.system.run_for(4000)
        assert broker.payloads(STATUS) == [b"online", b"online"]
        assert broker.retained("minutes") == retained


def test_an_outbox_sends_its_backlog_after_an_outage_and_a_reboot():
    rig, broker = with_broker()
    broker.stop()
    log = forward_log(rig)
    for reading in range(3):
        log.append(reading)
        rig.system.run_for(60_000)
    rig.reboot()
    forward_log(rig).append(3)
    assert broker.payloads("soil") == []
    broker.start()
    rig.system.run_for(10_000)
    assert broker.payloads("soil") == [b"0", b"1", b"2", b"3"]


def test_a_broker_outlives_the_cuts_of_a_sweep():
    brokers = []

    def scenario(rig, acknowledged):
        brokers[:] = [rig.add_broker()]
        forward_log(rig).append(7)
        acknowledged.append(b"7")

    def check(rig, acknowledged):
        forward_log(rig)
        assert brokers[0].payloads("soil") in (acknowledged, [b"7"])

    assert sweep_power_cuts(scenario, check, seed=1) >= 8


def test_packets_may_come_byte_by_byte_and_a_bad_one_ends_the_connection():
    wrong = (
        CONNECT,
        publish(b"a/+"),
        publish(b"\xff"),
        b"\x34\x05\x00\x01a\x00\x01",  # QoS 2
        b"\x30\x01\x00",
        b"\x30\xff\xff\xff\x7f",
        b"\x82\x02\x00\x01",
    )
    for packet in wrong:
        _, broker = with_broker()
        peer = broker.accept(bool)
        for byte in CONNECT + publish(b"t", b"x" * 200):
            peer.feed(bytes([byte]))
        assert peer.output == CONNACK and broker.clients() == ["north", "raw"]
        peer.feed(packet)
        assert peer.is_closed and broker.clients() == ["north"]
        assert broker.payloads() == [b"x" * 200, b"online"]


def test_a_tests_mistakes_are_explained():
    rig, broker = with_broker()
    with raises(ValueError, "wildcard"):
        broker.publish("a/#", "x")
    with raises(ValueError, "bytes or text"):
        broker.publish("a", 5)
    with raises(ValueError, "# the last"):
        broker.payloads("#/a")
    with raises(RuntimeError, "has a broker already"):
        rig.add_broker()
