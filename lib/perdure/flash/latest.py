"""Writes for ids that need only their latest event, and so never fill the log.

It imports neither the engine nor the allocator, which would nest too deep for a board.
"""

import struct

from perdure.errors import JournalError
from perdure.flash.events import Event, pack_events
from perdure.flash.layout import DETAILS, DISTANCE, OVERHEAD, Item

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.engine import Engine
    from perdure.flash.log import Log
    from perdure.flash.requests import Steps


class LatestWriter:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        # The bytes of one id that may be left unmarked as expendable.
        self._slack = 0

    def put_latest(
        self, name: str, number: int, payload: bytes, writer: str, details: bytes
    ) -> None:
        """Store the id's next event now, and make all its earlier ones expendable.

        Marking them takes a state record, so it is put off while they are few.
        """
        engine, future = self._engine, None
        queue = engine.queue
        log = queue.log
        if log and not queue.waiting and not queue.busy:
            entry = log.index.by_name.get(name)
            if entry and entry.event_bytes - entry.expendable_bytes < self._slack:
                is_usual = number - 1 == entry.highest < entry.bearer + DISTANCE
                if is_usual and details and writer == entry.writer:
                    # As `pack_events` would, when the writer id is within reach.
                    body = struct.pack("<I", len(details)) + details + payload
                    note = DETAILS | number - entry.bearer
                    items = [Item(entry.tag, number, note, body)]
                    size = len(body) + OVERHEAD
                else:
                    events = [Event(number, payload, writer, details)]
                    items, size = pack_events(events, None, entry)
                future = engine._append_at_once(log, entry, items, size, writer)
        if future is None:
            events = [Event(number, payload, writer, details)]
            future = queue.submit(JournalError, self._supersede, name, events)
        if future is not engine._stored_at_once:
            for _ in () if queue.busy else queue.serve_all():
                pass
            engine.wait(future)

    def has_snapshots(self, name: str) -> bool:
        return bool(self._engine.queue.mounted().index.find(name).snapshots)

    def _supersede(self, log: "Log", name: str, events: "list[Event]") -> "Steps":
        entry = log.index.find(name)
        # All ids together then hold at most half the share that is kept for small ones.
        ids = len(log.index.by_tag) + 1
        self._slack = min(self._engine._small_ids_share(log) // 2 // ids, log.usable)
        is_due = 2 * (entry.event_bytes - entry.expendable_bytes) >= self._slack
        return self._engine._append(log, name, events, None, is_due)
