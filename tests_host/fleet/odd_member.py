"""A member whose answers would upset a terminal."""

import perdure
from perdure import codec

ESCAPES = "\x1b]0;title\x07[bold]\u202e\n"


class Reading:
    def __init__(self, litres):
        self.litres = litres


class Echo(perdure.Actor):
    def __init__(self, identity):
        self.identity = identity

    def receive(self, message):
        if self.identity == "publish":
            self.system.cluster.publish("news", message)
        if self.identity == "fail":
            raise ValueError(ESCAPES)
        odd = {"escapes": ESCAPES, "class": Reading(3), "ref": self.ref}
        self.reply(odd.get(self.identity, message))


def broken(identity):
    raise ValueError(ESCAPES)


codec.register(Reading, "Reading")
perdure.boot({"echo": Echo, "broken": broken}).run_forever()
