"""A water meter that keeps its count, and its leak alarm, through power cuts.

A litre is safe once it has been printed. One that is still on its way to flash when
the power fails may be lost, as is any that flows while the board is off.

If perdure.json names an MQTT broker, home_assistant.py sends it every reading.
"""

import perdure
from perdure.persistence import PersistentActor, Retention, Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

PULSE_PIN = 15  # one clean pulse a litre: a Hall sensor, or a reed switch and RC filter
ALARM_PIN = 14  # high while there is a leak

# Taps get turned off. This much water without one such pause is a leak.
LEAK_LITRES = 500
PAUSE_MS = 15 * 60 * 1000


class WaterMeter(PersistentActor):
    persistence_id = "water-meter"
    # A boot replays few events, and the journal never fills.
    retention = Retention(snapshot_every=100, keep_snapshots=2, delete_events=True)

    def __init__(self, show: "Callable[[int, bool], None]") -> None:
        self.show = show
        self.litres = 0
        self.since_pause = 0

    def receive_command(self, command: "Any") -> None:
        if isinstance(command, int) or command == "pause":  # a number is litres
            if self.system.mqtt:
                # The totals are stored, so that each event is a reading by itself.
                if command == "pause":
                    command = self.litres, 0
                else:
                    command = self.litres + command, self.since_pause + command
            self.persist(command, self.on_stored)
        elif command == "read":
            self.reply(self.litres)
        else:
            self.unhandled(command)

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

    def snapshot_state(self) -> "tuple[int, int]":
        return self.litres, self.since_pause

    def receive_snapshot(self, snapshot: Snapshot) -> None:
        self.litres, self.since_pause = snapshot.data

    def on_recovery_completed(self) -> None:
        self.announce()

    def announce(self) -> None:
        self.show(self.litres, self.since_pause >= LEAK_LITRES)
        if self.since_pause:
            self.start_timer("pause", "pause", PAUSE_MS)  # each litre puts it off


def main() -> None:
    from machine import Pin

    alarm = Pin(ALARM_PIN, Pin.OUT)

    def show(litres: int, leak: bool) -> None:
        alarm.value(leak)
        print(f"{litres} litres" + (", LEAK" if leak else ""))

    system = perdure.boot()
    meter = system.spawn(lambda: WaterMeter(show), "meter")
    # Imported only now, as boot() needs the most heap. Pulses that come while the meter
    # is writing reach it as one number.
    from perdure.device import InterruptCounter

    InterruptCounter(meter).attach(Pin(PULSE_PIN, Pin.IN, Pin.PULL_UP), Pin.IRQ_FALLING)
    if system.mqtt:
        from home_assistant import report  # type: ignore[import-not-found]

        report(system, WaterMeter.persistence_id, LEAK_LITRES)
    system.run_forever()


if __name__ == "__main__":
    main()
