"""A water meter as a persistent actor, whose events are its readings.

A litre is safe once it has been printed. One that is still on its way to flash when
the power fails may be lost, as is any that flows while the board is off.

If perdure.json names an MQTT broker, readings.py sends it every reading. For Home
Assistant, which needs only the latest, see the shorter water_meter.
"""

import perdure
from perdure.persistence import PersistentActor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

PULSE_PIN = 15  # pulled to ground once a litre, by a reed switch or a Hall sensor
ALARM_PIN = 14  # high while there is a leak

# It is a leak if LEAK_LITRES flow without the water ever stopping for PAUSE_MS.
LEAK_LITRES = 500
PAUSE_MS = 15 * 60 * 1000


class WaterMeter(PersistentActor):
    persistence_id = "water-meter"
    # A boot replays few events, and the journal never fills.
    snapshot_fields = ("litres", "since_pause")
    snapshot_version = 2  # Version 1 was a pair.
    snapshot_upgrades = {1: lambda pair: {"litres": pair[0], "since_pause": pair[1]}}

    def __init__(self, show: "Callable[[int, bool], None]") -> None:
        self.show = show
        self.litres = 0
        self.since_pause = 0
        self.unstored = 0

    def receive_command(self, command: object) -> None:
        # With a broker the totals are stored, so that each event is a reading by itself.
        as_totals = self.system.mqtt is not None
        if type(command) is int and command > 0:
            # The litres of a write that was rejected go with the next one.
            self.unstored = litres = self.unstored + command
            totals = self.litres + litres, self.since_pause + litres
            self.persist(totals if as_totals else litres, self.on_litres_stored)
        elif command == "pause":
            self.persist((self.litres, 0) if as_totals else "pause", self.on_stored)
        elif command == "read":
            self.reply(self.litres)
        else:
            self.unhandled(command)

    def on_litres_stored(self, event: "int | tuple[int, int]") -> None:
        self.unstored = 0
        self.on_stored(event)

    def on_stored(self, event: "int | str | tuple[int, int]") -> None:
        self.receive_recover(event)
        self.announce()

    def receive_recover(self, event: "int | str | tuple[int, int]") -> None:
        # Every boot runs this again, so it changes the state and does nothing else.
        if isinstance(event, int):
            self.litres += event
            self.since_pause += event
        elif isinstance(event, tuple):
            self.litres, self.since_pause = event
        else:
            self.since_pause = 0

    def on_recovery_completed(self) -> None:
        self.announce()

    def announce(self) -> None:
        self.show(self.litres, self.since_pause >= LEAK_LITRES)
        if self.since_pause:
            # Each litre restarts the timer.
            self.start_timer("pause", "pause", PAUSE_MS)


def main() -> None:
    from machine import Pin

    alarm = Pin(ALARM_PIN, Pin.OUT)

    def show(litres: int, leak: bool) -> None:
        alarm.value(leak)
        print(f"{litres} litres" + (", LEAK" if leak else ""))

    system = perdure.boot()
    # A persistent actor stops if its storage fails. This starts it again.
    supervised = perdure.backoff_on_stop(lambda: WaterMeter(show), 1000, 60_000)
    # While this short mailbox is full, pulses are added up and sent as one count.
    meter = system.spawn(supervised, "meter", mailbox_size=4)
    # Imported only now, as boot() needs the most heap.
    from perdure.device import InterruptCounter

    InterruptCounter(meter).count_pulses(PULSE_PIN)
    if system.mqtt:
        from readings import report  # type: ignore[import-not-found]

        report(system, WaterMeter.persistence_id, LEAK_LITRES)
    system.run_forever()


if __name__ == "__main__":
    main()
