"""A member of the farm example's cluster, which books each pulse as one litre.

It books to the first of "app.identities" that is not its own name, and prints the answer.
"""

import farm  # type: ignore[import-not-found]
from machine import Pin  # type: ignore[import-not-found]

import perdure
from perdure.device import InterruptCounter, current_settings


class Booker(perdure.Actor):
    def receive(self, litres: object) -> None:
        settings = current_settings()
        others = [n for n in settings.app["identities"] if n != settings.node_name]
        answer = self.system.cluster.request(settings.app["kind"], others[0], litres)
        self.system.when_done(answer, self.show)

    def show(self, total: object, error: "BaseException | None") -> None:
        print("total", total) if error is None else print("failed", repr(error))


system = perdure.boot(
    kinds={"meter": farm.Meter, "tank": farm.Tank}, homes={"meter": lambda name: name}
)
InterruptCounter(system.spawn(Booker)).attach(Pin(15, Pin.IN), Pin.IRQ_FALLING)
print("booted")
system.run_forever()
