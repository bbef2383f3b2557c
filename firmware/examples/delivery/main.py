"""At-least-once delivery: a dose is ordered until the pump confirms it, even though
the order is lost and the controller is replaced in between."""

from perdure import Actor, ActorSystem
from perdure.persistence import (
    AtLeastOnceDelivery,
    InMemoryJournal,
    InMemorySnapshotStore,
    PersistenceExtensionId,
)


class Controller(AtLeastOnceDelivery):
    persistence_id = "controller"
    snapshot_fields = ()  # A snapshot holds the unconfirmed orders in any case.
    redeliver_interval_ms = 200

    def receive_command(self, command: object) -> None:
        what = number = None
        if type(command) is tuple and len(command) == 2:
            what, number = command
        if what not in ("dose", "confirmed") or type(number) is not int or number < 1:
            self.unhandled(command)
        elif what == "dose" and self.number_of_unconfirmed >= self.max_unconfirmed:
            print("refused a dose: the pump is too far behind")
        else:
            self.persist(command, self.on_stored)

    def on_stored(self, event: "tuple[str, int]") -> None:
        self.receive_recover(event)
        if event[0] == "confirmed":
            print(
                "order", event[1], "is confirmed;", self.number_of_unconfirmed, "left"
            )

    def receive_recover(self, event: "tuple[str, int]") -> None:
        # Replay makes the same calls, so what is left unconfirmed is sent again.
        what, number = event
        if what == "dose":
            self.deliver("/user/pump", lambda delivery_id: (delivery_id, number))
        else:
            self.confirm_delivery(number)


class Pump(Actor):
    """Loses the first two orders. A real pump must also cope with a repeated order."""

    orders_to_lose = 2

    def receive(self, order: "tuple[int, int]") -> None:
        delivery_id, millilitres = order
        if self.orders_to_lose:
            self.orders_to_lose -= 1
            print("order", delivery_id, "is lost")
        else:
            print("pumping", millilitres, "ml")
            self.reply(("confirmed", delivery_id))


system = ActorSystem()
system.register_extension(
    PersistenceExtensionId(InMemoryJournal(), InMemorySnapshotStore())
)
system.spawn(Pump, "pump")

controller = system.spawn(Controller)
controller.tell(("dose", 25))
system.run_until_idle()

system.stop(controller)
system.spawn(Controller)
system.run_for(1000)
