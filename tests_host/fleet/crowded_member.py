"""A member that is asked for more actors than its heap holds."""

import perdure
from perdure.persistence import PersistentActor, Retention


class Meter(PersistentActor):
    snapshot_fields = ("litres",)
    retention = Retention(snapshot_every=2)
    litres = 0

    def __init__(self, name):
        self.persistence_id = name
        self.table = bytearray(1500)

    def receive_command(self, litres):
        self.persist(litres, self.on_stored)

    def on_stored(self, litres):
        self.receive_recover(litres)
        self.reply(self.litres)

    def receive_recover(self, litres):
        self.litres += litres


class Hoard(perdure.Actor):
    def __init__(self, name):
        self.table = bytearray(1000)

    def receive(self, message):
        self.reply(message)


kinds = {"meter": Meter, "hoard": Hoard}
perdure.boot(kinds, {"meter": lambda _: "board"}).run_forever()
