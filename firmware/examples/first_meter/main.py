# main.py: the same file on a board and on a laptop
import perdure
from perdure.persistence import PersistentActor

class Meter(PersistentActor):
    persistence_id = "meter"            # or set in __init__
    snapshot_fields = ("litres",)       # short boots, and a journal that never fills
    litres = 0

    def receive_recover(self, event):
        self.litres += event

    def receive_command(self, command):
        if command == "read":
            self.reply(self.litres)
        elif type(command) is int and command > 0:
            self.persist(command, self.receive_recover)
        else:
            self.unhandled(command)     # what is stored is replayed, so check it first

system = perdure.boot()                 # this board's clock, flash journal and snapshot store
meter = system.spawn(Meter, "meter")
meter.tell(3)
system.run_forever()                    # or `await system.run()` beside other asyncio tasks
