"""A Home Assistant device in a rig, as the broker sees it."""

import json

from perdure.homeassistant import Device
from perdure.testkit import Rig

PREFIX = "perdure/north/"


class Site:
    """`declare(site, device)` runs at each boot."""

    def __init__(self, declare, rig=None, diagnostics=False):
        self.rig = rig or Rig(quiet=True)
        self.broker = self.rig.add_broker("north")
        self.declare = declare
        self.diagnostics = diagnostics
        self.moves = []
        self.start()

    def start(self):
        self.device = Device(self.rig.system, "Garden", diagnostics=self.diagnostics)
        self.declared = self.declare(self, self.device)

    def reboot(self, declare=None, off_ms=0):
        self.declare = declare or self.declare
        self.rig.reboot(off_ms=off_ms)
        self.start()

    def run(self, ms=0):
        self.rig.system.run_for(ms)

    def published(self, entity_id, level="state"):
        topic = PREFIX + entity_id + "/" + level
        return [each.decode() for each in self.broker.payloads(topic)]

    def states(self, entity_id, level="state"):
        """Without repeats."""
        every = self.published(entity_id, level)
        return [each for at, each in enumerate(every) if every[at - 1 : at] != [each]]

    def command(self, entity_id, payload, level="set", **options):
        self.broker.publish(PREFIX + entity_id + "/" + level, payload, **options)

    def config(self, entity_id):
        text = self.broker.retained(config_topic(entity_id))
        return text and json.loads(text.decode())

    def start_home_assistant(self):
        self.broker.publish("homeassistant/status", "online", qos=0)

    def logged(self, part):
        return [line for line in self.rig.toolbox.logged if part in line]


def config_topic(entity_id):
    return "homeassistant/%s/perdure_north_%s/config" % tuple(entity_id.split("/"))
