"""Counts the seconds for which the app has run, over any number of power cuts."""

from perdure.persistence import PersistentActor


class Counter(PersistentActor):
    persistence_id = "counter"
    # A boot replays few events, and the journal never fills.
    snapshot_fields = ("count",)
    # When the fields change, raise the version and add an upgrade from the last one.
    snapshot_version = 2
    snapshot_upgrades = {1: lambda number: {"count": number}}
    count = 0

    def on_recovery_completed(self):
        print("recovered", self.count)
        self.start_timer("tick", "tick", 1000, repeat=True)

    def receive_command(self, command):
        if command == "tick":
            self.persist(1, self.on_stored)
        elif command == "read":
            self.reply(self.count)
        else:
            self.unhandled(command)

    def on_stored(self, event):
        # From here on, no power cut can lose the event.
        self.receive_recover(event)
        print("count", self.count)

    def receive_recover(self, event):
        # Every boot runs this again, so it changes the state and does nothing else.
        self.count += event
