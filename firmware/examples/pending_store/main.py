"""A store of your own that has to wait for its chip, while other actors go on."""

from perdure import Actor, ActorSystem, Future
from perdure.persistence import (
    InMemoryJournal,
    InMemorySnapshotStore,
    PersistenceExtensionId,
    PersistentActor,
    PersistentRepr,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator


class Chip:
    """Stands for an EEPROM, which answers "busy" for a while after a write."""

    busy_for = 0

    def start_write(self) -> None:
        self.busy_for = 5

    def is_busy(self) -> bool:
        self.busy_for = max(0, self.busy_for - 1)
        return self.busy_for > 0


class SlowJournal(InMemoryJournal):
    chip = Chip()

    def write_messages(
        self, messages: "list[PersistentRepr]", after: "int | None" = None
    ) -> "Future[None]":
        return Future(self._write(messages, after))

    def _write(
        self, messages: "list[PersistentRepr]", after: "int | None"
    ) -> "Generator[Any, None, None]":
        self.chip.start_write()
        while self.chip.is_busy():
            yield  # Not yet. The JournalActor resumes this a millisecond later.
        # `yield from` waits for another future. If that one fails, so does this.
        yield from super().write_messages(messages, after)


class Logger(PersistentActor):
    persistence_id = "logger"
    snapshot_fields = ("last",)
    last = 0

    def pre_start(self) -> None:
        self.display = self.spawn(Display)

    def receive_command(self, reading: object) -> None:
        if type(reading) is int and reading >= 0:
            print("storing", reading)
            self.persist(reading, self.on_stored)
            self.display.tell(reading)
        else:
            self.unhandled(reading)

    def on_stored(self, reading: int) -> None:
        self.receive_recover(reading)
        print("stored", reading)

    def receive_recover(self, reading: int) -> None:
        self.last = reading


class Display(Actor):
    def receive(self, reading: int) -> None:
        print("meanwhile, showing", reading)


def main() -> None:
    system = ActorSystem()
    system.register_extension(
        PersistenceExtensionId(SlowJournal(), InMemorySnapshotStore())
    )
    system.spawn(Logger).tell(21)
    system.run_for(1000)


if __name__ == "__main__":
    main()
