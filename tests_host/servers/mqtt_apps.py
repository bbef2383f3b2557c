"""Apps that boot from their settings in a process of their own, to meet a broker."""

import json
from contextlib import contextmanager

from dev.servers.process import spawn, wait_until
from support.board_scripts import ROOT

# Publishes what it is told under "echo/", and notes each change of the connection.
ECHO = """
import perdure
from perdure.mqtt import MqttConnected, MqttDisconnected, MqttMessage

class Echo(perdure.Actor):
    def pre_start(self):
        self.system.event_stream.subscribe(self.ref, MqttConnected)
        self.system.event_stream.subscribe(self.ref, MqttDisconnected)
        for pattern in "in/+/set", "all/#":
            self.system.pipe(mqtt.subscribe(pattern, self.ref, retained=True), self.ref)

    def receive(self, message):
        if isinstance(message, MqttMessage):
            if message.payload == b"dropped?":
                print("dropped", mqtt.dropped)
            elif message.payload == b"stop":
                self.start_timer("stop", "stop", 0)
            else:
                mqtt.publish("echo/" + message.topic, message.payload, message.retained)
        elif message == "stop":
            self.system.shutdown()
        elif message is None:
            print("subscribed")
        else:
            error = getattr(message, "error", None)
            print(type(message).__name__, type(error).__name__, error)

system = perdure.boot()
mqtt = system.mqtt
system.spawn(Echo, mailbox_size=4)
"""


def until(condition, *logs):
    wait_until(condition, lambda: "\n".join(each.log[-3000:] for each in logs))


class App:
    def __init__(self, folder, interpreter):
        self.folder = folder
        self._interpreter = interpreter

    def start(self):
        library = ROOT / "lib"
        command = ["env", f"PYTHONPATH={library}", f"MICROPYPATH=.frozen:{library}"]
        command += ["PYTHONUNBUFFERED=1", str(self._interpreter.path), "main.py"]
        self.child = spawn(command, self.folder / "log.txt")

    def kill(self):
        self.child.kill()
        self.child.wait()

    @property
    def log(self):
        return (self.folder / "log.txt").read_text()

    def wait_for(self, text, times=1):
        until(lambda: self.log.count(text) >= times, self)


def write_settings(folder, broker, password=None, **mqtt):
    folder.mkdir(exist_ok=True)
    settings = {"node_name": "north", "mqtt": {"broker": broker.url, **mqtt}}
    (folder / "perdure.json").write_text(json.dumps(settings))
    secrets = {"mqtt": {"password": password}}
    (folder / "perdure.secrets.json").write_text(json.dumps(secrets))


@contextmanager
def running(main, interpreter, broker, run="system.run_forever()", **mqtt):
    app = App(broker.folder.parent / "app", interpreter)
    write_settings(app.folder, broker, **mqtt)
    (app.folder / "main.py").write_text(f"{main}\n{run}\n")
    app.start()
    try:
        yield app
    finally:
        app.kill()
