import json

from mqtt_support import Bench, puback, publish
from perdure.device import deep_sleep
from perdure.persistence import Outbox, PersistentActor

REJECTED = b"perdure/north/rejected"


class Log(PersistentActor):
    persistence_id = "log"

    def receive_command(self, event):
        self.persist(event, self.receive_recover)

    def receive_recover(self, event):
        pass


def start(events, rig=None, to_message=lambda event: event.payload):
    bench = Bench(rig)
    log = bench.system.spawn(Log)
    for event in events:
        log.tell(event)
    destination = bench.client.destination(to_message)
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


def test_an_event_that_cannot_be_a_message_is_reported_in_its_place():
    for event, cause in (
        (("a/#", b""), "wildcard"),
        (("a", bytes(3000)), "max_message_bytes"),
        (("a", 5), "bytes or text"),
        (5, "TypeError"),
        ("on", "a tuple"),
        ({"topic": "a", "payload": "1"}, "a tuple"),
    ):
        bench = start([event, ("a", b"next")])
        notice = notice_in(bench.accept())
        assert cause in notice.pop("error") and bench.logged("sends event 1 to")
        assert notice == {"source": "log", "sequence_nr": 1, "event": repr(event)[:200]}
        bench.system.run_for(1000)
        assert bench.take() == b""
        assert bench.say(puback(2)) == publish(b"a", b"next", 3)


def test_if_the_broker_hangs_up_on_the_report_too_the_event_stays():
    bench = start([("a", b"1"), ("a", b"2")])
    for _ in range(5):
        assert bench.accept().endswith(b"1")
        bench.hang_up()
    for _ in range(5):
        assert REJECTED in bench.accept()
        bench.hang_up()
    bench.system.run_for(200)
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


def test_a_missing_name_or_module_is_no_fault_of_the_event_and_costs_none():
    for error in NameError("jsno"), ImportError("no module named 'datetime'"):

        def to_message(event, error=error):
            raise error

        bench = start([("a", b"1")], to_message=to_message)
        assert bench.accept() == b"" and bench.logged("will try its event again")
        bench.rig.reboot()
        assert start([], bench.rig).accept() == publish(b"a", b"1", 2)


def going_to_sleep(events):
    bench = start(events)
    bench.system._scheduler.after(0, deep_sleep, bench.system)
    bench.system.run_for(100)
    assert not bench.logged("no deep sleep here")
    return bench


def test_deep_sleep_waits_for_the_network_and_then_for_the_whole_backlog():
    bench = going_to_sleep([("a", b"1"), ("a", b"2")])
    bench.client._link_up = lambda: False
    for _ in range(5):
        bench.hang_up()
        bench.await_connect()
    bench.client._link_up = lambda: True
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
