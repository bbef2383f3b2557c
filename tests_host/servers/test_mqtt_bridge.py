"""The bridge against Mosquitto, as mosquitto_sub and the broker's own log see it."""

import json
import re
import subprocess
from urllib.parse import unquote

import pytest
from mqtt_apps import ECHO, running, until, write_settings

from dev.servers import Certificates, Mosquitto
from perdure_tools.board import VirtualBoard
from support.board_scripts import ROOT
from support.journal_samples import perdure

STATUS = "perdure/north/status"
ASYNCIO = "import asyncio; asyncio.run(system.run())"


def echoes(observer, count, *logs):
    until(lambda: len(observer.messages()) >= count, *logs)
    return [(seen.topic[5:], seen.payload) for seen in observer.messages()]


@pytest.mark.parametrize(
    "run", ["system.run_forever()", ASYNCIO], ids=["plain", "async"]
)
def test_matching_messages_arrive_and_an_oversize_one_is_counted(
    interpreter, mosquitto, run
):
    observer = mosquitto.observe("echo/#")
    mosquitto.publish("all/kept", b"old", retain=True)
    with running(ECHO, interpreter, mosquitto, run) as app:
        app.wait_for("subscribed", 2)
        wanted = [("in/Küche 1/set", bytes(range(256)) * 7), ("all", b"")]
        mosquitto.publish("in/a/b/set", b"no match")
        mosquitto.publish("all/huge", bytes(5_000_000))  # over MicroPython's heap
        mosquitto.publish(*wanted[0])
        mosquitto.publish(*wanted[1], qos=0)
        assert echoes(observer, 3, app) == [("all/kept", b"old"), *wanted]
        mosquitto.publish("all", b"dropped?")
        app.wait_for("dropped 1\n")
    assert {seen.qos for seen in observer.messages()} == {1}
    assert "(p2, c0, k60)" in mosquitto.log  # 3.1.1, with a kept session
    assert app.log.count("MqttConnected") == 1


def test_status_goes_offline_at_a_kill_or_shutdown_and_commands_wait_at_the_broker(
    interpreter, mosquitto
):
    status, observer = mosquitto.observe(STATUS), mosquitto.observe("echo/#")
    with running(ECHO, interpreter, mosquitto) as app:
        app.wait_for("subscribed", 2)
        app.kill()
        until(lambda: status.payloads() == [b"online", b"offline"], mosquitto)
        commands = [("all/a", b"%d" % number) for number in range(60)]
        # More than its mailbox holds, and more than the answers that can wait.
        mosquitto.publish_lines("all/a", [payload for _, payload in commands])
        app.start()
        assert echoes(observer, 60, app) == commands
        mosquitto.publish("all", b"stop")
        assert app.child.wait(60) == 0
    until(lambda: status.payloads() == [b"online", b"offline"] * 2, mosquitto)
    late = mosquitto.observe(STATUS)
    until(late.messages, mosquitto)
    assert late.messages() == [(STATUS, b"offline", 1, True)]


def test_the_client_resubscribes_at_a_broker_that_lost_its_sessions(
    interpreter, mosquitto
):
    mosquitto.kill()
    with running(ECHO, interpreter, mosquitto) as app:
        app.wait_for("MqttDisconnected MqttError no connection")
        mosquitto.start()
        app.wait_for("subscribed", 2)
        mosquitto.kill()
        mosquitto.start()
        until(lambda: mosquitto.log.count("SUBACK to north") == 4, mosquitto)
        observer = mosquitto.observe("echo/#")
        mosquitto.publish("all", b"again")
        assert echoes(observer, 1, app) == [("all", b"again")]


def test_pings_keep_the_client_connected_and_detect_a_frozen_broker(
    interpreter, mosquitto
):
    with running(ECHO, interpreter, mosquitto, keep_alive_ms=1000) as app:
        until(lambda: mosquitto.log.count("PINGREQ from north") >= 2, mosquitto)
        mosquitto.pause()
        app.wait_for("does not answer")
        connections = app.log.count("MqttConnected")
        mosquitto.resume()
        app.wait_for("MqttConnected", connections + 1)


def test_a_wrong_password_is_named_and_never_shown(interpreter, tmp_path):
    login = {"user": "meter", "password": 'sé "same"'}
    with (
        Mosquitto(tmp_path / "broker", user="meter", password="other") as broker,
        running(ECHO, interpreter, broker, **login) as app,
    ):
        app.wait_for("MqttRefused the broker refuses the user or password")
        broker.password = login["password"]
        broker.restart()
        app.wait_for("subscribed", 2)
    assert "same" not in app.log


def test_tls_trusts_only_the_named_authority(interpreter, tmp_path, certificates):
    stranger = Certificates(tmp_path / "stranger")
    with Mosquitto(tmp_path / "broker", tls=certificates) as broker:
        with running(ECHO, interpreter, broker, ca_file=str(stranger.ca_der)) as app:
            app.wait_for("MqttDisconnected")
        assert "certificate" in app.log and "as north" not in broker.log
        (app.folder / "ca.der").write_bytes(certificates.ca_der.read_bytes())
        observer = broker.observe("echo/#")
        with running(ECHO, interpreter, broker, ca_file="ca.der") as app:
            app.wait_for("subscribed", 2)
            broker.publish("all", bytes(2000))
            assert echoes(observer, 1, app) == [("all", bytes(2000))]


@pytest.mark.parametrize(
    "ca_file, cause", [("absent", "cannot be read"), ("main.py", "not a certificate")]
)
def test_a_bad_ca_file_stops_the_boot(
    interpreter, tmp_path, certificates, ca_file, cause
):
    with (
        Mosquitto(tmp_path / "broker", tls=certificates) as broker,
        running(ECHO, interpreter, broker, ca_file=ca_file) as app,
    ):
        assert app.child.wait(60) == 1
    assert "SettingsError" in app.log and cause in app.log.splitlines()[-1]


def test_a_refused_subscription_fails_alone(interpreter, tmp_path):
    # Mosquitto's own ACL files grant every subscription; its security plug-in does not.
    rules = [
        {"acltype": kind, "topic": topic, "allow": True}
        for kind, topic in (("subscribePattern", "all/#"), ("publishClientSend", "#"))
    ]
    security = {
        "roles": [{"rolename": "some", "acls": rules}],
        "groups": [{"groupname": "all", "roles": [{"rolename": "some"}]}],
        "anonymousGroup": "all",
        "defaultACLAccess": {"subscribe": False},
    }
    (tmp_path / "security.json").write_text(json.dumps(security))
    extra = f"plugin {Mosquitto.security_plugin()}\n"
    extra += f"plugin_opt_config_file {tmp_path / 'security.json'}"
    with (
        Mosquitto(tmp_path / "broker", extra=extra) as broker,
        running(ECHO, interpreter, broker) as app,
    ):
        app.wait_for("Failure MqttRefused the broker refuses the filter 'in/+/set'")
        app.wait_for("subscribed")
    assert "MqttDisconnected" not in app.log


LOGGER = """
import perdure
from perdure.mqtt import topic_level
from perdure.persistence import Outbox, PersistentActor

class Log(PersistentActor):
    persistence_id = "log"

    def receive_command(self, event):
        self.persist(event, self.receive_recover)

    def receive_recover(self, event):
        pass

def to_message(event):
    name, size = event.payload
    return "log/" + topic_level(name), bytes(size)

system = perdure.boot()
log = system.spawn(Log)
for event in ("$a/+#\\0é", 1), ("too big", 1500), "nonsense", ("last", 2):
    log.tell(event)
broker = system.mqtt.destination(to_message, skip=lambda event, error: True)
system.spawn(lambda: Outbox("log", broker))
"""


def test_events_that_the_app_skips_are_reported_in_their_place(interpreter, tmp_path):
    with Mosquitto(tmp_path / "broker", extra="max_packet_size 1000") as broker:
        observer = broker.observe()
        with running(LOGGER, interpreter, broker) as app:
            until(lambda: observer.messages("log/last"), app, broker)
    first, *notices, _ = [s for s in observer.messages() if s.topic != STATUS]
    assert [unquote(level) for level in first.topic.split("/")] == ["log", "$a/+#\0é"]
    assert [seen.topic for seen in notices] == ["perdure/north/rejected"] * 2
    too_big, nonsense = [json.loads(seen.payload) for seen in notices]
    same = {"source": "log", "skipped": True}
    assert too_big == {**same, "sequence_nr": 2, "error": "MqttRefused"}
    assert nonsense == {**same, "sequence_nr": 3, "error": "ValueError"}
    assert app.log.count("skips event") == 2


BACKLOG = """
import perdure
from perdure.persistence import Outbox, PersistentActor, Retention

class Log(PersistentActor):
    persistence_id = "log"
    retention = Retention(snapshot_every=20, delete_events=True)
    count = 0

    def on_recovery_completed(self):
        self.ref.tell("fill")

    def receive_command(self, _):
        if self.count < 200:
            self.persist((self.count, token), self.receive_recover)
            self.ref.tell("fill")
        else:
            print("filled")

    def receive_recover(self, event):
        self.count += 1

    def snapshot_state(self):
        return self.count

    def receive_snapshot(self, snapshot):
        self.count = snapshot.data

def broken(event):
    raise ValueError("cannot read %r" % (event.payload,))

def mended(event):
    return "log", str(event.payload[0])

system = perdure.boot()
token = "hunter2"  # as in the secrets file
system.spawn(Log)
system.spawn(lambda: Outbox("log", system.mqtt.destination(TO_MESSAGE)))
"""


def test_a_broken_to_message_loses_no_event_and_shows_no_secret(interpreter, tmp_path):
    login = {"user": "meter", "password": "hunter2"}
    with Mosquitto(tmp_path / "broker", **login) as broker:
        observer = broker.observe()
        main = BACKLOG.replace("TO_MESSAGE", "broken")
        with running(main, interpreter, broker, **login) as app:
            app.wait_for("filled")
            until(lambda: observer.payloads("perdure/north/rejected"), app)
        assert "stops at event 1 of 'log'" in app.log and "hunter2" not in app.log
        main = BACKLOG.replace("TO_MESSAGE", "mended")
        with running(main, interpreter, broker, **login) as app:
            until(lambda: b"199" in observer.payloads("log"), app)
    assert observer.payloads("log") == [b"%d" % number for number in range(200)]
    (notice,) = map(json.loads, observer.payloads("perdure/north/rejected"))
    stuck = {"source": "log", "sequence_nr": 1, "error": "ValueError", "skipped": False}
    assert notice == stuck


SETPOINT = """
import perdure

class Setpoint(perdure.Actor):
    def pre_start(self):
        print("started")
        self.system.mqtt.subscribe("set/#", self.ref, retained=RETAINED)

    def receive(self, message):
        print("set to", int(message.payload))

system = perdure.boot()
system.spawn(Setpoint)
"""


@pytest.mark.parametrize("retained, failures", [(False, 0), (True, 1)])
def test_a_retained_message_fails_its_actor_at_most_once(
    interpreter, mosquitto, retained, failures
):
    mosquitto.publish("set/a", b"7.5", retain=True)
    with running(f"RETAINED = {retained}{SETPOINT}", interpreter, mosquitto) as app:
        until(lambda: mosquitto.log.count("PUBACK from north") > failures, app)
        mosquitto.publish("set/b", b"8")
        app.wait_for("set to 8")
    assert app.log.count("started") == 1 + failures
    assert mosquitto.log.count("SUBSCRIBE from north") == 1 + failures


def manuals_valve():
    return (ROOT / "docs/mqtt.md").read_text().split("```python")[1].split("```")[0]


def test_the_manuals_valve_obeys_and_reports(micropython32, mosquitto):
    observer = mosquitto.observe("farm/valve/state")
    with running(manuals_valve(), micropython32, mosquitto, run="") as app:
        until(lambda: "SUBACK to north" in mosquitto.log, app)
        mosquitto.publish_lines("farm/valve/set", [b"open", b"ajar", b"shut"])
        until(lambda: observer.payloads() == [b"open", b"shut"], app)


def test_the_manuals_valve_stays_shut_under_a_retained_open(interpreter, mosquitto):
    observer = mosquitto.observe("farm/valve/state")
    with running(manuals_valve(), interpreter, mosquitto, run="") as app:
        until(lambda: "SUBACK to north" in mosquitto.log, app)
        mosquitto.publish("farm/valve/set", b"open", retain=True)
        mosquitto.publish("farm/valve/set", b"shut")
        until(lambda: mosquitto.log.count("PUBACK from north") == 2, app)
        app.kill()
        app.start()
        app.wait_for("ignores a retained message on 'farm/valve/set'")
    assert app.log.count("is open") == 1 and observer.payloads()[:2] == [
        b"open",
        b"shut",
    ]


def test_the_manuals_valve_obeys_a_queued_shut_and_no_queued_open(
    interpreter, mosquitto
):
    with running(manuals_valve(), interpreter, mosquitto, run="") as app:
        until(lambda: "SUBACK to north" in mosquitto.log, app)
        mosquitto.publish("farm/valve/set", b"open")
        until(lambda: "PUBACK from north" in mosquitto.log, app)
        app.kill()
        # More than the 20 that the broker sends at a time.
        mosquitto.publish_lines("farm/valve/set", [b"shut"] + [b"open"] * 70)
        app.start()
        until(lambda: mosquitto.log.count("PUBACK from north") == 72, app)
        until(
            lambda: "PINGRESP to north" in mosquitto.log.rsplit("from north (Mid")[-1]
        )
        assert moves(app) == ["shut", "open", "open", "shut"]
        mosquitto.publish("farm/valve/set", b"open")
        until(lambda: moves(app)[4:] == ["open"], app)


def moves(app):
    return re.findall(r"the valve is (\w+)", app.log)


def test_a_session_that_another_program_left_at_qos_2_works(micropython32, mosquitto):
    observer = mosquitto.observe("echo/#")
    mosquitto.leave_session("north", "all/#", qos=2)
    mosquitto.publish("all", b"kept", qos=2)
    with running(ECHO, micropython32, mosquitto) as app:
        assert echoes(observer, 1, app) == [("all", b"kept")]
        until(lambda: "PUBCOMP from north" in mosquitto.log, mosquitto)


SLEEPER = """
import perdure
from perdure.device import deep_sleep
from perdure.persistence import Outbox, PersistentActor

class Logger(PersistentActor):
    persistence_id = "log"

    def receive_command(self, reading):
        self.persist(reading, lambda _: print("stored"))
        deep_sleep(self.system, 60_000)

    def receive_recover(self, reading):
        pass

system = perdure.boot()
system.spawn(Logger).tell("21")
broker = system.mqtt.destination(lambda event: ("log", str(event.sequence_nr)))
system.spawn(lambda: Outbox("log", broker))
"""


def test_a_logger_that_sleeps_at_once_still_reaches_a_slow_broker(
    micropython32, mosquitto
):
    observer = mosquitto.observe("log")
    for wakes in 1, 2:
        mosquitto.pause()
        with running(SLEEPER, micropython32, mosquitto) as app:
            app.wait_for("stored", wakes)
            with pytest.raises(subprocess.TimeoutExpired):
                app.child.wait(0.3)
            mosquitto.resume()
            assert app.child.wait(60) == 0
    until(lambda: observer.payloads() == [b"1", b"2"], mosquitto)


def test_deploy_refuses_tls_without_the_certificate(
    micropython32, tmp_path, certificates, capsys
):
    app = tmp_path / "app"
    with (
        Mosquitto(tmp_path / "broker", tls=certificates) as broker,
        VirtualBoard(tmp_path / "flash", interpreter=micropython32) as board,
    ):
        deploy = "deploy", app, "--no-follow", "--port", board.port
        for ca_file in None, "./ca.der":
            write_settings(app, broker, ca_file=ca_file)
            (app / "main.py").write_text("import perdure\nperdure.boot().run_forever()")
            assert 'mqtts:// needs "mqtt.ca_file"' in perdure(capsys, *deploy).err
        (app / "ca.der").write_bytes(certificates.ca_der.read_bytes())
        assert perdure(capsys, *deploy).status == 0
        until(lambda: "PUBLISH from north" in broker.log, broker)


def test_the_virtual_board_finds_a_broker_by_its_name(
    micropython32, tmp_path, mosquitto, capsys
):
    app = tmp_path / "app"
    app.mkdir()
    broker = {"broker": mosquitto.url.replace("127.0.0.1", "localhost")}
    (app / "perdure.json").write_text(
        json.dumps({"node_name": "north", "mqtt": broker})
    )
    (app / "main.py").write_text("import perdure\nperdure.boot().run_forever()")
    with VirtualBoard(tmp_path / "flash", interpreter=micropython32) as board:
        deploy = "deploy", app, "--no-follow", "--port", board.port
        assert perdure(capsys, *deploy).status == 0
        until(lambda: "PUBLISH from north" in mosquitto.log, mosquitto)
