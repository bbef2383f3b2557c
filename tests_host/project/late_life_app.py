"""An app that cuts its free heap into holes of 1 KiB, and then takes snapshots, fails,
stops, fills its journal and shuts down. It is deployed to the virtual board as main.py.
"""

import gc
import sys

import perdure
from perdure import Actor, Terminated, backoff_on_stop
from perdure.persistence import PersistentActor, Retention

HOLE_BYTES = 1024
seen = {"stored": 0, "rejected": 0, "terminated": 0}


class Meter(PersistentActor):
    persistence_id = "meter"
    snapshot_fields = ("count",)
    count = 0

    def receive_command(self, command):
        if type(command) is bytes:
            self.persist(command, self.on_stored)
        elif callable(command):
            command(self)

    def on_stored(self, event):
        self.count += 1
        seen["stored"] += 1

    def receive_recover(self, event):
        self.count += 1

    def on_persist_rejected(self, error, event):
        seen["rejected"] += 1


class Pruned(Meter):
    persistence_id = "pruned"
    retention = Retention(50)


class Hoarder(Meter):
    persistence_id = "hoarder"
    snapshot_fields = None


class Watcher(Actor):
    def receive(self, message):
        if isinstance(message, Terminated):
            seen["terminated"] += 1
            self.unstash_all()
        elif message == "begin":
            self.start_timer("end", self.watch(self.spawn(Actor)), 1)
        elif message == "ping":
            self.reply("pong") if seen["terminated"] else self.stash()
        else:
            self.system.stop(message)


def feed(ref, count, size):
    for _ in range(count):
        done = seen["stored"] + seen["rejected"]
        ref.tell(bytes(size))
        while done == seen["stored"] + seen["rejected"]:
            system.run_for(0)
    system.run_for(300)


system = perdure.boot(journal_kib=64)
meter = system.spawn(backoff_on_stop(Meter, 10, 100))
pruned, hoarder, watcher = [system.spawn(kind) for kind in (Pruned, Hoarder, Watcher)]
system.run_for(100)
loaded = list(sys.modules)

pieces = [None] * 200
gc.collect()
try:
    for at in range(len(pieces)):
        pieces[at] = bytes(HOLE_BYTES - 32)
except MemoryError:
    for at in range(0, len(pieces), 2):
        pieces[at] = None

feed(meter, 900, 80)
meter.tell(lambda actor: 1 // 0)
feed(pruned, 300, 80)
meter.tell(lambda actor: actor.stop())
watcher.tell("begin")
pong = watcher.ask("ping")
hoarder.tell(lambda actor: actor.save_snapshot(0))
system.run_for(300)
system.pipe(pong, hoarder)
stored = seen["stored"]
feed(hoarder, 400, 200)
hoarder.tell(lambda actor: actor.delete_messages(100))
system.run_for(300)
system.shutdown()
meter.tell("too late")
pieces = None
late = [name for name in sys.modules if name not in loaded]
print("result", stored, pong.poll(), seen["rejected"] > 0, late)
