"""A member of the fault run, on either interpreter. It notes all that it acknowledges."""

import json
import os

import perdure
from perdure.persistence import PersistentActor

acknowledged = open("acknowledged.txt", "a")
acknowledged.write("\n")  # The last boot may have been killed within a line.


class Ledger(PersistentActor):
    count = ticks = 0

    def __init__(self, name):
        self.persistence_id = name
        self.activation = "%08x" % int.from_bytes(os.urandom(4), "big")

    def on_recovery_completed(self):
        # So that it writes whenever it can, also when nobody reaches it.
        self.start_timer("tick", None, 400)

    def receive_command(self, entry):
        if entry is None:
            self.ticks += 1
            entry = "%s-%d" % (self.activation, self.ticks)
        self.persist(entry, self.on_stored)

    def on_stored(self, entry):
        self.receive_recover(entry)
        # The receipt has the actor's own count, so an event lost in recovery shows too.
        receipt = [self.persistence_id, self.count, entry, self.activation]
        acknowledged.write(json.dumps(receipt) + "\n")
        acknowledged.flush()
        if entry.startswith(self.activation):
            self.on_recovery_completed()
        elif not entry.startswith("unanswered"):
            self.reply(receipt)

    def receive_recover(self, entry):
        self.count += 1


perdure.boot({"ledger": Ledger}).run_forever()
