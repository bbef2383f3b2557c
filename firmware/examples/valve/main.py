"""A valve that waters in a cycle, and shuts on time whatever happens in between.

Its "off" is a durable timer, which outlives the actor's restarts and the board's reboots.
If a boot cannot tell how long the power was away, that timer fires and the valve shuts.
The pause is an ordinary timer, which starts over. So every doubt ends in less water.
"""

import perdure
from perdure.device import DurableTimer
from perdure.persistence import JournalError, PersistentActor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

# In seconds, so that you can watch it. In a field these would be minutes and hours.
OPEN_MS = 3000
SHUT_MS = 5000


class Valve(PersistentActor):
    """`run_ms` is the length of all the steps that are over. Each event adds one."""

    persistence_id = "valve"
    snapshot_fields = ("run_ms",)
    snapshot_version = 2  # Version 1 was a bare number.
    snapshot_upgrades = {1: lambda number: {"run_ms": number}}

    def __init__(self, drive: "Callable[[str, int], None]") -> None:
        self.drive = drive
        self.run_ms = 0

    def pre_start(self) -> None:
        self.off = DurableTimer(self.system, "valve", self.ref, "off")

    def on_recovery_completed(self) -> None:
        # By a message, since this hook leaves the store little of a Pico's stack.
        self.start_timer("step", "resume", 0)

    def begin_step(self) -> None:
        position, step_ms = step_at(self.run_ms)
        if position == "shut":
            self.drive("shut", step_ms)
            self.start_timer("step", "on", step_ms)
            return
        # The timer comes first: if it cannot be stored, the valve never opens.
        left_ms = self.off.remaining_ms
        if left_ms is None:
            try:
                self.off.start(step_ms)
            except JournalError as error:
                self.system.toolbox.log("the valve stays shut", error)
                return self.stop()  # A restart would try again with no pause.
            left_ms = step_ms
        if left_ms:  # Otherwise "off" is on its way.
            self.drive("open", left_ms)

    def receive_command(self, command: object) -> None:
        position, step_ms = step_at(self.run_ms)
        if command == "resume":
            self.begin_step()
        elif command not in ("on", "off"):
            self.unhandled(command)
        elif command == "on" and position == "shut":
            self.persist(step_ms, self.on_stored)
        elif command == "off" and position == "open":  # After a cut it may come twice.
            self.drive("shut", 0)  # Without waiting for the flash.
            self.persist(step_ms, self.on_stored)

    def on_stored(self, step_ms: int) -> None:
        self.receive_recover(step_ms)
        self.begin_step()

    def receive_recover(self, step_ms: int) -> None:
        # Replay must not move the valve, so this changes the state and nothing else.
        self.run_ms += step_ms

    def on_persist_rejected(self, error: Exception, step_ms: int) -> None:
        # Better to repeat this step after a reboot than to stop watering.
        super().on_persist_rejected(error, step_ms)
        self.on_stored(step_ms)

    def post_stop(self) -> None:
        self.drive("shut", 0)


def step_at(run_ms: int) -> "tuple[str, int]":
    """The valve's position after `run_ms`, and for how much longer."""
    run_ms %= OPEN_MS + SHUT_MS
    if run_ms < OPEN_MS:
        return "open", OPEN_MS - run_ms
    return "shut", OPEN_MS + SHUT_MS - run_ms


def main() -> None:
    def drive(position: str, left_ms: int) -> None:
        # On a board, set a Pin here too.
        print(position + (" for %d ms more" % left_ms if left_ms else ""))

    system = perdure.boot()
    # A persistent actor stops if its storage fails. This starts it again.
    system.spawn(perdure.backoff_on_stop(lambda: Valve(drive), 1000, 60_000), "valve")
    system.run_forever()


if __name__ == "__main__":
    main()
