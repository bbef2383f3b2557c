import json

from perdure.device import deep_sleep
from perdure.persistence import Outbox, PersistentActor
from support.checks import raises
from support.mqtt import Bench, puback, publish

REJECTED = b"perdure/north/rejected"


class Log(PersistentActor):
    persistence_id = "log"

    def receive_command(self, event):
        self.persist(event, self.receive_recover)

    def receive_recover(self, event):
        pass


def start(events, rig=None, to_message=lambda event: event.payload, skip=None):
    bench = Bench(rig)
    log = bench.system.spawn(Log)
    for event in events:
        log.tell(event)
    destination = bench.client.destination(to_message, skip)
    bench.system.spawn(lambda: Outbox("log", destination, resend_ms=100, save_every=1))
    return bench


def notice_in(packet):
    assert packet[0] == 0x32
    return json.loads(packet.split(REJECTED)[1][2:].decode())


def test_the_outbox_advances_only_on_the_acknowledgement():
    bench = start([("a", b"1"), None, ("a", "2", True), ("a", b"3")])
    bench.system.run_for(1000)
    assert bench.accept() == publish(b"a", b"1", 2)
    bench.system.run_for(1000)
    assert bench.take() == b""
    assert bench.say(puback(2)) == publish(b"a", b"2", 3, flags=1)
    bench.rig.reboot()
    bench = start([], bench.rig)
    assert bench.accept() == publish(b"a", b"2", 2, flags=1)
    assert bench.say(puback(2)) == publish(b"a", b"3", 3)
    assert bench.say(puback(3)) == b""


UNPUBLISHABLE = (
    (("a/#", b""), "wildcard", "ValueError"),
    (("a", bytes(3000)), "max_message_bytes", "ValueError"),
    (("a", 5), "bytes or text", "TypeError"),
    (5, "a tuple", "TypeError"),
    ("on", "a tuple", "TypeError"),
    ({"topic": "a", "payload": "1"}, "a tuple", "TypeError"),
)


def notice(error, skipped, number=1):
    return {"source": "log", "sequence_nr": number, "error": error, "skipped": skipped}


def test_the_outbox_stops_at_an_event_that_cannot_be_a_message_and_says_why():
    for event, cause, error in UNPUBLISHABLE:
        bench = start([event, ("a", b"next")])
        assert notice_in(bench.accept()) == notice(error, False)
        assert bench.say(puback(2)) == b""
        bench.system.run_for(20_000)
        assert bench.take() == b""
        assert cause in bench.logged("stops at event 1 of 'log'")[0]


def test_events_that_to_message_cannot_convert_are_kept_until_it_is_fixed():
    bench = start(range(200), to_message=lambda event: ("a", event.payload["litres"]))
    assert notice_in(bench.accept()) == notice("TypeError", False)
    bench.say(puback(2))
    bench.system.run_for(20_000)
    assert bench.take() == b"" and len(bench.logged("stops at event 1 of")) == 3
    bench.rig.reboot()
    bench = start([], bench.rig, lambda event: ("a", str(event.payload)))
    sent = [bench.accept()] + [bench.say(puback(n)) for n in range(2, 201)]
    assert sent == [publish(b"a", b"%d" % n, n + 2) for n in range(200)]


def test_an_event_with_a_transient_failure_is_published_without_a_reboot():
    topics = {}
    bench = start([b"1"], to_message=lambda event: (topics["log"], event.payload))
    assert notice_in(bench.accept()) == notice("KeyError", False)
    bench.say(puback(2))
    topics["log"] = "a"
    bench.system.run_for(5100)
    assert bench.take() == publish(b"a", b"1", 3)


def test_the_app_may_choose_to_skip_an_event_and_a_notice_takes_its_place():
    for event, cause, error in UNPUBLISHABLE:
        asked = []

        def skip(forwarded, error, asked=asked):
            asked.append((forwarded.payload, str(error)))
            return True

        bench = start([event, ("a", b"next")], skip=skip)
        assert notice_in(bench.accept()) == notice(error, True)
        bench.system.run_for(1000)
        assert bench.take() == b"" and bench.logged("skips event 1 of 'log'")
        assert bench.say(puback(2)) == publish(b"a", b"next", 3)
        assert len(asked) == 1 and asked[0][0] == event and cause in asked[0][1]


def test_a_skip_that_declines_or_raises_keeps_the_event():
    for skip in (lambda *_: False), (lambda *_: 1 // 0):
        bench = start([5, ("a", b"next")], skip=skip)
        assert notice_in(bench.accept()) == notice("TypeError", False)
        assert bench.say(puback(2)) == b""


def test_no_notice_holds_the_event_or_an_error_that_quotes_it():
    def raising(event):
        raise ValueError("cannot read %r" % event.payload)

    for to_message in raising, (lambda event: (event.payload + "/#", b"")):
        for skip in None, (lambda *_: True):
            bench = start(["hunter2"], to_message=to_message, skip=skip)
            sent = bench.accept()
            assert notice_in(sent) == notice("ValueError", bool(skip))
            assert b"hunter2" not in sent + bench.say(puback(2))


def hang_up_five_times(bench, on):
    for _ in range(5):
        assert on in bench.accept()
        bench.hang_up()


def test_an_event_that_the_broker_hangs_up_on_stays_and_is_tried_ever_less_often():
    bench = start([("a", b"huge"), ("a", b"2")])
    hang_up_five_times(bench, b"huge")
    sent = bench.accept()
    assert notice_in(sent) == notice("MqttRefused", False)
    bench.say(b"\x40\x02" + sent.split(REJECTED)[1][:2])
    bench.system.run_for(5000)
    assert bench.take().endswith(b"huge")
    bench.hang_up()
    for _ in range(4):
        assert bench.accept().endswith(b"huge")
        bench.hang_up()
    assert bench.accept() == b""
    bench.system.run_for(5000)
    assert bench.take() == b""
    bench.system.run_for(5000)
    assert bench.take().endswith(b"huge")


def test_a_skipped_event_goes_even_if_the_broker_hangs_up_on_its_notice():
    bench = start([("a", b"huge"), ("a", b"next")], skip=lambda *_: True)
    hang_up_five_times(bench, b"huge")
    hang_up_five_times(bench, REJECTED)
    assert bench.accept().endswith(b"next")


def test_if_the_broker_hangs_up_on_the_report_too_the_event_stays():
    bench = start([("a", b"1"), ("a", b"2")])
    hang_up_five_times(bench, b"\0\1a")
    hang_up_five_times(bench, REJECTED)
    assert bench.accept().endswith(b"1")


def test_a_full_heap_or_a_full_queue_only_delays_an_event():
    failures = [MemoryError()]

    def to_message(event):
        if failures:
            raise failures.pop()
        return event.payload

    bench = start([("a", b"1")], to_message=to_message)
    bench.system.run_until_idle()
    for _ in range(32):
        bench.client.publish("b", b"")
    bench.system.run_for(500)
    bench.accept()
    for number in range(2, 34):
        bench.say(puback(number))
    bench.system.run_for(100)
    assert bench.take() == publish(b"a", b"1", 34)
    assert bench.logged("MemoryError") and not bench.client.dropped


def test_a_name_error_or_import_error_in_to_message_loses_no_event():
    for error in NameError("jsno"), ImportError("no module named 'datetime'"):

        def to_message(event, error=error):
            raise error

        bench = start([("a", b"1")], to_message=to_message)
        assert notice_in(bench.accept()) == notice(type(error).__name__, False)
        assert bench.say(puback(2)) == b""
        bench.rig.reboot()
        assert start([], bench.rig).accept() == publish(b"a", b"1", 2)


def going_to_sleep(events):
    bench = start(events)
    bench.system.scheduler.after(0, deep_sleep, bench.system)
    bench.system.run_for(100)
    assert not bench.logged("no deep sleep here")
    return bench


def test_deep_sleep_waits_for_the_network_and_then_for_the_whole_backlog():
    bench = going_to_sleep([("a", b"1"), ("a", b"2")])
    bench.client.link_up = lambda: False
    bench.hang_up()
    bench.system.run_for(3000)
    assert "the network is down" in str(bench.client.error)
    bench.client.link_up = lambda: True
    assert bench.accept() == publish(b"a", b"1", 2)
    bench.system.run_for(500)
    assert bench.say(puback(2)) == publish(b"a", b"2", 3)
    bench.say(puback(3))
    bench.system.run_for(10)
    assert bench.logged("no deep sleep here")
    bench.rig.reboot()
    assert start([], bench.rig).accept() == b""


def test_deep_sleep_gives_up_on_a_broker_after_three_attempts():
    bench = going_to_sleep([("a", b"1")])
    for _ in range(3):
        bench.system.run_for(1000)
        assert not bench.logged("no deep sleep here")
        bench.hang_up()
    bench.system.run_for(10)
    assert bench.logged("no deep sleep here")
    bench.rig.reboot()
    assert start([], bench.rig).accept() == publish(b"a", b"1", 2)


def test_a_topic_gets_each_event_as_json_that_any_parser_reads():
    value = {"raw": b"\x01\xff", 7: (float("nan"), 'say "é"\n'), None: True}
    bench = Bench(None)
    bench.system.spawn(Log).tell(value)
    destination = bench.client.json_destination("farm/log")
    bench.system.spawn(lambda: Outbox("log", destination))
    packet = bench.accept()
    assert json.loads(packet[packet.index(b"{") :].decode()) == {
        "sequence_nr": 1,
        "time_ms": None,
        "value": {"raw": "01ff", "7": [None, 'say "é"\n'], "null": True},
    }
    with raises(ValueError, "wildcard"):
        bench.client.json_destination("farm/#")
