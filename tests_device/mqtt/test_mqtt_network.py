"""What the client does about the link, the clock, an RP2's stack, and a rival."""

import errno

from perdure import Actor
from perdure._io.link import link_of
from perdure._io.lwip import SendWindow
from perdure.mqtt import MqttClient, MqttDisconnected
from perdure.testkit import Rig
from support.mqtt import CONNACK, PINGREQ, PINGRESP, Bench, puback, publish, subscribed

CLASH = "another client has the same client id, 'north'"


def has_tried(bench):
    return hasattr(bench.client, "wire")


def test_a_client_waits_in_silence_for_the_first_join_and_then_connects_at_once():
    bench = Bench()
    bench.system.event_stream.subscribe(bench.probe.ref, MqttDisconnected)
    bench.client.link.report_down(is_joining=True)
    bench.system.run_for(19_000)
    assert not has_tried(bench)
    bench.client.link.report_up("10.0.0.9")
    assert bench.take()[:1] == b"\x10"
    bench.accept()
    assert bench.system.toolbox.logged == [] and bench.probe.take() == []


def test_a_first_join_that_fails_is_logged_once():
    bench = Bench()
    bench.client.link.report_down(is_joining=True)
    bench.system.run_for(100)
    bench.client.link.report_down()
    bench.system.run_for(60_000)
    assert not has_tried(bench) and len(bench.logged("the network is down")) == 1


class Clockless:
    """Stands in for TLS on a board whose clock is not set."""

    def knows_the_time(self):
        return False


def test_tls_waits_for_the_clock_and_says_so_only_if_that_takes_a_while():
    bench = Bench()
    bench.client.tls = Clockless()
    bench.system.run_for(2900)
    assert bench.system.toolbox.logged == [] and bench.client.error is None
    bench.system.run_for(60_000)
    assert not has_tried(bench) and len(bench.logged("TLS waits for the clock")) == 1
    bench.client.tls = None
    bench.client.link.report_change()
    assert bench.take()[:1] == b"\x10"


def test_a_name_that_is_being_looked_up_holds_nobody_up_and_its_failure_is_named():
    class Resolver:
        def start(self, lookup):
            lookups.append(lookup)

    system, lookups = Rig().system, []
    system.toolbox._quiet = True
    link_of(system).resolver = Resolver()
    client = MqttClient(system, "mqtt://hub.test", "north")
    system.run_for(60_000)
    client.link.report_change()
    system.run_for(10)
    assert len(lookups) == 1 and client.error is None
    lookups[0].fail("no answer")
    system.run_for(200)
    assert "cannot look up 'hub.test': no answer" in str(client.error)
    assert len(lookups) == 2


def test_the_link_learns_of_each_silence_and_of_each_sign_of_life():
    bench = Bench()
    link = bench.client.link
    bench.system.run_for(10_500)
    assert link.silences == 2
    bench.accept()
    assert link.silences == 0
    bench.client.reconnect(OSError(errno.EHOSTUNREACH))
    assert link.silences == 1
    bench.client.reconnect(OSError(errno.ECONNRESET))
    assert link.silences == 0


def test_a_message_is_not_blamed_for_a_link_that_keeps_failing():
    bench = Bench()
    done = bench.client.publish("a", b"")
    for _ in range(8):
        bench.accept()
        bench.client.reconnect(OSError(errno.EHOSTUNREACH))
    assert not done.done() and not bench.logged(CLASH)


def test_a_broker_that_keeps_ending_good_connections_points_to_a_clash_of_ids():
    bench = Bench()
    for _ in range(3):
        assert not bench.logged(CLASH)
        bench.accept()
        bench.system.run_for(4000)
        bench.hang_up()
    assert bench.logged(CLASH) and CLASH in str(bench.client.error)


def test_restarts_rare_hang_ups_and_refused_messages_are_no_clash():
    bench = Bench()
    for _ in range(4):
        bench.accept()
        bench.hang_up()
        bench.await_connect()
        bench.hang_up()
    for _ in range(4):
        bench.accept()
        bench.system.run_for(20_000)
        bench.hang_up()
    for _ in range(3):
        bench.client.publish("a", b"")
    for _ in range(15):
        bench.accept()
        bench.hang_up()
    assert bench.client.dropped == 3 and not bench.logged(CLASH)


def on_an_rp2():
    """A connected bench, and the size of each write that its stack has been given."""

    class NeverWaits:
        has_waited = False

    bench, writes = Bench(), []
    bench.await_connect()
    client, wire = bench.client, bench.client.wire
    client._window, client._write_timeout, write = SendWindow(), NeverWaits, wire.write

    def write_at_most(data, most):
        writes.append(min(len(data), most))
        return write(data[:most])

    wire.write = write_at_most
    bench.say(CONNACK)
    bench.say(puback(1))
    return bench, writes


def test_an_rp2s_stack_is_given_little_while_the_network_is_silent():
    for size in 0, 100, 600, 2000:
        bench, writes = on_an_rp2()
        for _ in range(30):
            bench.client.publish("a", bytes(size))
            bench.system.run_for(200)
        assert len(writes) <= 12 and sum(writes) + 100 * len(writes) < 3000
        assert bench.client.connected and bench.client.unsent_bytes


def test_each_pong_lets_more_out_and_pings_never_split_a_packet():
    bench, _ = on_an_rp2()
    sizes = [1, 2000, 30, 900, 0, 700, 5, 5, 5, 5, 5, 1500]
    for size in sizes:
        bench.client.publish("a", b"x" * size)
    sent, answered = bench.take(), 0
    while answered < sent.count(PINGREQ):
        answered += 1
        sent += bench.say(PINGRESP)
    for number, size in enumerate(sizes):
        packet = publish(b"a", b"x" * size, number + 2)
        assert sent.startswith(packet)
        sent = sent[len(packet) :]
        sent = sent[2:] if sent.startswith(PINGREQ) else sent
    assert sent == b"" and answered > 3


def test_a_pong_behind_a_flood_of_messages_does_not_stop_their_acknowledgements():
    bench, _ = on_an_rp2()
    bench.client.wire.piece = 7
    sent = bench.say(publish(b"a", b"", 1) * 300)
    assert bench.client.wire.incoming == b"" and sent.count(puback(1)) > 230


def test_a_large_payload_is_sent_without_a_copy():
    bench, payload = subscribed(), bytes(2000)
    bench.client.publish("a", payload)
    assert bench.client.outgoing[-1] is payload
    assert bench.take() == publish(b"a", payload, 3)


def test_an_actor_spawned_before_the_system_runs_hears_of_a_first_attempt_that_fails():
    class Refused(MqttClient):
        def _connect(self):
            raise OSError(errno.ECONNREFUSED)

    class Listener(Actor):
        def pre_start(self):
            self.system.event_stream.subscribe(self.ref, MqttDisconnected)

        def receive(self, message):
            heard.append(message)

    heard, system = [], Rig(quiet=True).system
    Refused(system, "mqtt://broker", "north")
    system.spawn(Listener)
    system.run_for(10_000)
    assert [type(event) for event in heard] == [MqttDisconnected]
