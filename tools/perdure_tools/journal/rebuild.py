"""Writes what a survey could read into a new, sound journal."""

import secrets
from typing import Any

from perdure.flash.journal import DETAIL_FIELDS
from perdure.flash.salvage import History
from perdure.flash.store import FlashStore
from perdure.flash.survey import Survey
from perdure.future import PENDING, Future
from perdure.persistence.errors import PersistenceError
from perdure.persistence.values import PersistentRepr, SnapshotMetadata
from perdure.testkit.nor_flash import SimulatedFlash
from perdure_tools.errors import CommandError
from perdure_tools.journal.payloads import decode


def rebuild(found: Survey, block_count: int) -> bytes:
    flash = SimulatedFlash(block_count)
    try:
        store = FlashStore(flash, store_id=secrets.randbits(32))
        for history in found.ids:
            _copy_events(history, store)
        # Last, since a full journal still has room for a small snapshot.
        for history in found.ids:
            _copy_snapshots(history, store)
    except PersistenceError as error:
        if "no room" not in str(error):
            raise CommandError(f"cannot rebuild the journal: {error}")
        raise CommandError(
            f"the journal's contents do not fit in {block_count * 4} KiB"
        )
    return flash.image()


def _copy_events(history: History, store: FlashStore) -> None:
    name, last = history.persistence_id, history.deleted_to
    if last:
        # The only way to a number is through an event, which is deleted at once.
        _finish(store.journal.write_messages([PersistentRepr(name, last)], after=0))
        _finish(store.journal.delete_messages_to(name, last))
    for event in history.events:
        fields: dict[str, Any] = {"writer_uuid": event.writer_uuid}
        if event.details:
            fields.update(zip(DETAIL_FIELDS, decode(event.details)))
        number = event.sequence_nr
        copy = PersistentRepr.from_encoded(name, number, event.payload, **fields)
        _finish(store.journal.write_messages([copy], after=last))
        last = number


def _copy_snapshots(history: History, store: FlashStore) -> None:
    for snapshot in history.snapshots:
        metadata = SnapshotMetadata(
            history.persistence_id,
            snapshot.sequence_nr,
            snapshot.timestamp,
            decode(snapshot.metadata) if snapshot.metadata else None,
        )
        _finish(store.snapshots.save_snapshot(metadata, decode(snapshot.data)))


def _finish(future: "Future[None]") -> None:
    while future.poll() is PENDING:
        pass
