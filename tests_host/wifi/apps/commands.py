"""Adds a subscriber that prints the number and the size of each command."""

import perdure

_boot = perdure.boot


class Commands(perdure.Actor):
    def pre_start(self):
        self.system.mqtt.subscribe("commands", self.ref)

    def receive(self, command):
        print("command", int(command.payload[:4]), len(command.payload))


def boot():
    system = _boot()
    system.spawn(Commands)
    return system


perdure.boot = boot
