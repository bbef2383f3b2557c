"""The persistent actor that main.py imports late."""

from perdure.persistence import PersistentActor


class Meter(PersistentActor):
    persistence_id = "meter"

    def receive_command(self, litres):
        self.persist(litres, lambda stored: print("stored", stored))

    def receive_recover(self, litres):
        pass
