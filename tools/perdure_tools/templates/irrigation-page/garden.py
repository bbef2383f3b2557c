"""When the valve opens and shuts. All of it outlives a power cut."""

from perdure import Actor, ActorSystem
from perdure.device import ClockSet, DurableTimer, Schedule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from machine import Pin

MAX_MINUTES = 60


class Garden:
    def __init__(self, system: ActorSystem, valve: "Pin") -> None:
        self.valve = valve
        self.config = system.store.dict("config", {"minutes": 10})
        self.history = system.store.log("waterings")
        self.off = DurableTimer(system, "off", self.stop, "timer")
        self.schedule = Schedule(system, "water", self.water, "schedule", at="6:00")
        self.resume()
        system.event_stream.subscribe(system.spawn(lambda: Resumer(self)), ClockSet)

    def resume(self) -> None:
        if self.off.remaining_ms:  # a watering is known to have time left
            self.valve.on()

    def water(self, by: str) -> None:
        minutes = self.config["minutes"]
        self.history.append({"event": "start", "by": by, "minutes": minutes})
        self.off.start(minutes * 60_000)
        self.valve.on()  # last, so that it never opens without a stored "off"

    def stop(self, by: str) -> None:
        self.valve.off()  # first, since a write can fail
        if self.off.remaining_ms is not None:
            self.off.cancel()
            self.history.append({"event": "stop", "by": by})

    def set_minutes(self, minutes: int) -> None:
        if not 1 <= minutes <= MAX_MINUTES:
            raise ValueError("minutes must be from 1 to %d" % MAX_MINUTES)
        self.config["minutes"] = minutes


class Resumer(Actor):
    """Only the clock can tell how long the power was away."""

    def __init__(self, garden: Garden) -> None:
        self.garden = garden

    def receive(self, clock: ClockSet) -> None:
        if clock.is_first:
            self.garden.resume()
