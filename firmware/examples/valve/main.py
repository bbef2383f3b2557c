"""A valve that resumes its schedule after a power cut, although the clock is lost.

It never asks what time it is. It stores how long it has run, a slice at a time, so a
cut repeats at most one slice. The time without power does not count: the valve was
shut, and the field still needs its water.
"""

import perdure
from perdure.persistence import PersistentActor, Retention, Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

# In seconds, so that you can watch it. In a field these would be minutes and hours;
# a slice of a minute is 1,440 small events a day.
SCHEDULE = (("open", 3000), ("shut", 5000))
SLICE_MS = 1000


class Valve(PersistentActor):
    persistence_id = "valve"
    retention = Retention(snapshot_every=200)

    def __init__(self, drive: "Callable[[str, int], None]") -> None:
        self.drive = drive
        self.run_ms = 0

    def on_recovery_completed(self) -> None:
        self.begin_slice()

    def begin_slice(self) -> None:
        position, left_ms = step_at(self.run_ms)
        self.drive(position, left_ms)
        slice_ms = min(SLICE_MS, left_ms)
        self.start_timer("slice", slice_ms, slice_ms)

    def receive_command(self, passed_ms: int) -> None:
        self.persist(passed_ms, self.on_stored)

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

    def snapshot_state(self) -> int:
        return self.run_ms

    def receive_snapshot(self, snapshot: Snapshot) -> None:
        self.run_ms = snapshot.data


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
