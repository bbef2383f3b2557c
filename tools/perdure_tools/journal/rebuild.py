"""Writes what a survey could read into a new, sound journal."""

import secrets
from typing import Any

from perdure.flash.engine import Engine
from perdure.flash.journal import DETAIL_FIELDS, FlashJournal
from perdure.flash.mount import open_log
from perdure.flash.quota import SMALL_SNAPSHOT
from perdure.flash.regions.region import BLOCK_SIZE, PAGE_SIZE
from perdure.flash.salvage import History
from perdure.flash.snapshot_store import FlashSnapshots
from perdure.flash.survey import Survey
from perdure.future import PENDING, Future
from perdure.persistence.errors import JournalFull, PersistenceError
from perdure.persistence.values import PersistentRepr, SnapshotMetadata
from perdure.testkit.nor_flash import SimulatedFlash
from perdure_tools.errors import CommandError
from perdure_tools.journal.payloads import decode, instances_as_stored


class _WithoutQuotas(Engine):
    """What fitted must fit again, though one id could not have written it all at once."""

    def write(
        self, log: Any, stream: Any, items: Any, kind: int, *rest: Any, **named: Any
    ) -> Any:
        kind = min(kind, SMALL_SNAPSHOT)
        return super().write(log, stream, items, kind, *rest, **named)


class _Placeholder(PersistentRepr):
    """Keeps a number in use. Replay passes over it."""

    def encoded_payload(self) -> bytes:
        return b""


@instances_as_stored()
def rebuild(found: Survey, block_count: int) -> bytes:
    """Expendable events are left out only as far as a smaller size needs that."""
    flash = SimulatedFlash(block_count)
    shrinks = block_count * BLOCK_SIZE < len(found.blocks) * found.block_size
    log = open_log(flash, PAGE_SIZE, secrets.randbits(32))
    engine = (Engine if shrinks else _WithoutQuotas)(log)
    journal, snapshots = FlashJournal(engine), FlashSnapshots(engine)
    try:
        for history in found.ids:
            _copy_events(history, journal)
            if shrinks:
                _copy_mark(history, journal)
        # Last, since a full journal still has room for a small snapshot.
        for history in found.ids:
            _copy_snapshots(history, snapshots)
        for history in found.ids:
            _copy_mark(history, journal)
    except PersistenceError as error:
        if "no room" not in str(error):
            raise CommandError(f"cannot rebuild the journal: {error}")
        raise CommandError(
            f"the journal's contents do not fit in {block_count * 4} KiB"
        )
    return flash.image()


def _copy_events(history: History, journal: FlashJournal) -> None:
    name, last = history.persistence_id, history.deleted_to
    if last:
        # The only way to a number is through an event, which is deleted at once.
        _finish(journal.write_messages([_Placeholder(name, last)], after=0))
        _finish(journal.delete_messages_to(name, last))
    copies = []
    for event in history.events:
        fields: dict[str, Any] = {"writer_uuid": event.writer_uuid}
        if event.details:
            fields.update(zip(DETAIL_FIELDS, decode(event.details)))
        number = event.sequence_nr
        copies.append(
            PersistentRepr.from_encoded(name, number, event.payload, **fields)
        )
    if history.highest > (copies[-1].sequence_nr if copies else last):
        # Whoever has seen these numbers would take new events for repeats.
        copies.append(_Placeholder(name, history.highest))
    for copy in copies:
        try:
            _finish(journal.write_messages([copy], after=last))
        except JournalFull:
            _copy_mark(history, journal)
            _finish(journal.write_messages([copy], after=last))
        last = copy.sequence_nr


def _copy_mark(history: History, journal: FlashJournal) -> None:
    _finish(journal.mark_expendable(history.persistence_id, history.expendable_to))


def _copy_snapshots(history: History, store: FlashSnapshots) -> None:
    for snapshot in history.snapshots:
        metadata = SnapshotMetadata(
            history.persistence_id,
            snapshot.sequence_nr,
            snapshot.timestamp,
            decode(snapshot.metadata) if snapshot.metadata else None,
        )
        _finish(store.save_snapshot(metadata, decode(snapshot.data)))


def _finish(future: "Future[None]") -> None:
    while future.poll() is PENDING:
        pass
