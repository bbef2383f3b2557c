"""The README's meter, which feeds itself. It is the main.py of `heap_lives.Meter`."""

import perdure
from perdure.persistence import PersistentActor

EVENTS_TO_WRAP = 5000
EVENTS_WHEN_FULL = 1000


class Meter(PersistentActor):
    persistence_id = "meter"
    snapshot_fields = ("litres",)
    litres = 0
    replayed = 0

    def receive_recover(self, event: int) -> None:
        self.litres += event
        self.replayed += 1

    def on_recovery_completed(self) -> None:
        print("recovered", self.litres, "replayed", self.replayed)

    def receive_command(self, command: object) -> None:
        if command == "read":
            self.reply(self.litres)
        elif type(command) is int and command > 0:
            self.persist(command, self.receive_recover)
        else:
            raise ValueError("on purpose")


class Filler(PersistentActor):
    """It takes no snapshots, so its events stay and the journal fills."""

    persistence_id = "filler"

    def receive_recover(self, event: bytes) -> None:
        pass

    def receive_command(self, size: int) -> None:
        self.persist(bytes(size), lambda _: self.reply(None))

    def on_persist_rejected(self, error: BaseException, event: object) -> None:
        self.reply(error)


def ask(ref: "perdure.ActorRef", message: object) -> object:
    reply = ref.ask(message, 60_000)
    while reply.poll() is perdure.PENDING:
        system.run_for(0)
    return reply.poll()


def count(events: int) -> None:
    for _ in range(events // 10):
        for _ in range(10):
            meter.tell(1)
        litres = ask(meter, "read")
    print("litres", litres)


system = perdure.boot()
meter = system.spawn(Meter, "meter")
if not ask(meter, "read"):
    count(EVENTS_TO_WRAP)
    meter.tell("fail")
    filler = system.spawn(Filler)
    while not (rejection := ask(filler, 200)):
        pass
    print("rejected with", type(rejection).__name__)
    count(EVENTS_WHEN_FULL)
    system.run_forever()  # until the power is cut
count(EVENTS_WHEN_FULL)
system.shutdown()
system.run_forever()
print("stopped")
