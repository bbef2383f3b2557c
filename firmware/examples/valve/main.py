"""A valve that resumes its schedule after a power cut, although the clock is lost.

It never asks what time it is. It stores how long it has run, a slice at a time, so a
cut repeats at most one slice. The time without power does not count: the valve was
shut, and the field still needs its water.
"""

import perdure
from perdure.persistence import PersistentActor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

# In seconds, so that you can watch it. In a field these would be minutes and hours;
# a slice of a minute is 1,440 small events a day.
SCHEDULE = (("open", 3000), ("shut", 5000))
SLICE_MS = 1000


class Valve(PersistentActor):
    persistence_id = "valve"
    snapshot_fields = ("run_ms",)
    snapshot_version = 2  # Version 1 was a bare number.
    snapshot_upgrades = {1: lambda number: {"run_ms": number}}

    def __init__(self, drive: "Callable[[str, int], None]") -> None:
        self.drive = drive
        self.run_ms = 0

    def on_recovery_completed(self) -> None:
        self.begin_slice()

    def begin_slice(self) -> None:
        position, left_ms = step_at(self.run_ms)
        self.drive(position, left_ms)
        self.slice_ms = min(SLICE_MS, left_ms)
        self.start_timer("slice", "slice is over", self.slice_ms)

    def receive_command(self, command: object) -> None:
        if command == "slice is over":
            self.persist(self.slice_ms, self.on_stored)
        else:
            self.unhandled(command)

    def on_stored(self, passed_ms: int) -> None:
        self.receive_recover(passed_ms)
        self.begin_slice()

    def receive_recover(self, passed_ms: int) -> None:
        # Replay must not move the valve, so this changes the state and nothing else.
        self.run_ms += passed_ms

    def on_persist_rejected(self, error: Exception, passed_ms: int) -> None:
        # Better to repeat this slice after a reboot than to leave the valve open.
        super().on_persist_rejected(error, passed_ms)
        self.on_stored(passed_ms)

    def post_stop(self) -> None:
        self.drive("shut", 0)


def step_at(run_ms: int) -> "tuple[str, int]":
    """The valve's position after `run_ms`, and for how much longer."""
    run_ms %= sum(duration_ms for _, duration_ms in SCHEDULE)
    step = 0
    while run_ms >= SCHEDULE[step][1]:
        run_ms -= SCHEDULE[step][1]
        step += 1
    return SCHEDULE[step][0], SCHEDULE[step][1] - run_ms


def main() -> None:
    def drive(position: str, left_ms: int) -> None:
        print(position, "for", left_ms, "ms more")  # On a board, set a Pin here too.

    system = perdure.boot()
    # A persistent actor stops if its storage fails. This starts it again.
    system.spawn(perdure.backoff_on_stop(lambda: Valve(drive), 1000, 60_000), "valve")
    system.run_forever()


if __name__ == "__main__":
    main()
