"""Writes what a survey could read into a new, sound journal."""

import secrets
from collections.abc import Callable
from typing import Any

from perdure.errors import JournalFull, PersistenceError
from perdure.flash import Engine, Event
from perdure.flash.allocator import SMALL_SNAPSHOT
from perdure.flash.index import Entry
from perdure.flash.layout import OVERHEAD, Item
from perdure.flash.log import Log
from perdure.flash.regions.region import BLOCK_SIZE
from perdure.flash.snapshots import FlashSnapshots
from perdure.testkit.nor_flash import SimulatedFlash
from perdure_tools.errors import CommandError
from perdure_tools.journal.salvage import History
from perdure_tools.journal.survey import Survey
from perdure_tools.journal.values import expendable_to

# In a journal that shrinks, an id's events are marked as expendable this often, in bytes.
_MARK_EVERY = 1024


class _WithoutQuotas(Engine):
    """Lets one id use the share and the reserve, so that a full journal fits again."""

    def write(
        self,
        log: Log,
        entry: Entry,
        items: list[Item],
        priority: int,
        state: Callable[[Entry], Item] | None = None,
        freed: int = 0,
    ) -> Any:
        priority = min(priority, SMALL_SNAPSHOT)
        return super().write(log, entry, items, priority, state, freed)


def rebuild(found: Survey, block_count: int) -> bytes:
    """The new journal's bytes. Expendable events are left out only to fit a smaller
    size."""
    flash = SimulatedFlash(block_count)
    shrinks = block_count * BLOCK_SIZE < len(found.blocks) * found.block_size
    engine = (Engine if shrinks else _WithoutQuotas)(
        flash, store_id=secrets.randbits(32)
    )
    try:
        for history in found.ids:
            _copy_events(history, engine, shrinks)
            if shrinks:
                _copy_expendable_mark(history, engine)
        # Last, since a full journal still has room for a small snapshot.
        for history in found.ids:
            _copy_snapshots(history, engine)
        for history in found.ids:
            _copy_expendable_mark(history, engine)
    except PersistenceError as error:
        if "no room" not in str(error):
            raise CommandError(f"cannot rebuild the journal: {error}")
        raise CommandError(
            f"the journal's contents do not fit in {block_count * 4} KiB"
        )
    return flash.image()


def _placeholder(number: int) -> Event:
    """Keeps a number in use. Replay passes over it."""
    return Event(number, b"", "", b"")


def _copy_events(history: History, engine: Engine, shrinks: bool) -> None:
    name, last = history.persistence_id, history.deleted_to
    if last:
        # Only an event can set `deleted_to`, so one is written and deleted at once.
        engine.wait(engine.append(name, [_placeholder(last)], after=0))
        engine.wait(engine.delete_to(name, last))
    events = list(history.events)
    if history.highest > (events[-1].sequence_nr if events else last):
        # The numbers stay used, or a receiver would drop new events as duplicates.
        events.append(_placeholder(history.highest))
    unmarked = 0
    for event in events:
        unmarked += OVERHEAD + len(event.details) + len(event.payload)
        if shrinks and unmarked > _MARK_EVERY:
            # Or this id's events would evict all those of the ids before it.
            _copy_expendable_mark(history, engine)
            unmarked = 0
        try:
            engine.wait(engine.append(name, [event], after=last))
        except JournalFull:
            _copy_expendable_mark(history, engine)
            engine.wait(engine.append(name, [event], after=last))
        last = event.sequence_nr


def _copy_expendable_mark(history: History, engine: Engine) -> None:
    engine.wait(engine.mark_expendable(history.persistence_id, expendable_to(history)))


def _copy_snapshots(history: History, engine: Engine) -> None:
    store = FlashSnapshots(engine)
    for snapshot in history.snapshots:
        saving = store.save_encoded(
            history.persistence_id,
            snapshot.sequence_nr,
            snapshot.timestamp,
            snapshot.metadata,
            snapshot.data,
        )
        engine.wait(saving)
