"""Lets outboxes and followers read a store's values, wherever the actors' journal is."""

from perdure.errors import WriteRejected
from perdure.flash.journal import FlashJournal
from perdure.flash.snapshots import FlashSnapshots
from perdure.future import failed, ready
from perdure.persistence.extension import extension_of
from perdure.persistence.values import PersistentRepr
from perdure.store.timeline import era_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

    from perdure.actor.system import ActorSystem
    from perdure.future import Future
    from perdure.store.store import Store


class ValueJournal(FlashJournal):
    """A read-only journal of the values. Making one gives it to `system`'s readers.

    `expects_time` says whether the clock is about to be set.
    """

    def __init__(
        self,
        system: "ActorSystem",
        store: "Store",
        expects_time: "Callable[[], object] | None" = None,
    ) -> None:
        super().__init__(store.engine)
        self._values = store
        self._expects_time = expects_time
        self.names = store.values
        # For the outboxes' offsets, which belong on the same flash.
        self.snapshots = FlashSnapshots(store.engine)
        extension = extension_of(system)
        extension.add_values(self)
        store.is_actor = extension.has_writer
        store.listeners.append(lambda value: extension.announce_write(value.name))

    def is_value(self, name: str) -> bool:
        return self._values.value_named(name) is not None

    def awaits_time(self, events: "list[PersistentRepr]") -> bool:
        """Whether any is an entry that has no time, but will soon have one."""
        era = self._values.timeline.era
        if not (era and self._expects_time and self._expects_time()):
            return False
        return any(
            each.persistence_id in self.names and era_of(each.writer_uuid) == era
            for each in events
        )

    def replay_messages(
        self, persistence_id: str, from_sequence_nr: int, to_sequence_nr: int, max: int
    ) -> "Future[list[PersistentRepr]]":
        value = self.names[persistence_id]
        return ready(
            [
                PersistentRepr.from_encoded(
                    value.name, number, data, writer_uuid=writer, timestamp=time_ms or 0
                )
                for number, time_ms, data, writer in value.read(
                    from_sequence_nr, to_sequence_nr, max
                )
            ]
        )

    def write_messages(
        self, messages: "list[PersistentRepr]", after: "int | None" = None
    ) -> "Future[None]":
        return failed(WriteRejected("only the store writes its values"))

    def delete_messages_to(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        return self.write_messages([])

    def mark_expendable(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        """No reader holds a value's entries back, so that a value never fills the log."""
        return ready(None)
