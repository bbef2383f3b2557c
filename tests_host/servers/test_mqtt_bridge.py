"""The bridge against Mosquitto, as mosquitto_sub and the broker's own log see it."""

import json
import subprocess
from urllib.parse import unquote

import pytest
from mqtt_apps import ECHO, running, until, write_settings

from board_scripts import ROOT
from dev.servers import Certificates, Mosquitto
from journal_samples import perdure
from perdure_tools.board import VirtualBoard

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


def test_the_will_reports_a_cut_and_a_shutdown_and_commands_wait(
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


def test_it_subscribes_again_at_a_broker_that_lost_everything(interpreter, mosquitto):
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


def test_pings_keep_it_connected_and_find_a_frozen_broker(interpreter, mosquitto):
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
def test_a_bad_authority_stops_the_boot(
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
system.spawn(lambda: Outbox("log", system.mqtt.destination(to_message)))
"""


def test_events_that_can_never_be_published_are_reported_in_their_place(
    interpreter, tmp_path
):
    with Mosquitto(tmp_path / "broker", extra="max_packet_size 1000") as broker:
        observer = broker.observe()
        with running(LOGGER, interpreter, broker) as app:
            until(lambda: observer.messages("log/last"), app, broker)
    first, *notices, _ = [s for s in observer.messages() if s.topic != STATUS]
    assert [unquote(level) for level in first.topic.split("/")] == ["log", "$a/+#\0é"]
    assert [seen.topic for seen in notices] == ["perdure/north/rejected"] * 2
    too_big, nonsense = [json.loads(seen.payload) for seen in notices]
    assert (too_big["sequence_nr"], too_big["event"]) == (2, "('too big', 1500)")
    assert "MqttRefused" in too_big["error"] and "ValueError" in nonsense["error"]
    assert app.log.count("sends event") == 2


def test_the_manuals_valve_obeys_and_reports(micropython32, mosquitto):
    sample = (ROOT / "docs/mqtt.md").read_text().split("```python")[1].split("```")[0]
    observer = mosquitto.observe("farm/valve/state")
    with running(sample, micropython32, mosquitto, run="") as app:
        until(lambda: "SUBACK to north" in mosquitto.log, app)
        mosquitto.publish_lines("farm/valve/set", [b"open", b"ajar", b"shut"])
        until(lambda: observer.payloads() == [b"open", b"shut"], app)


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
