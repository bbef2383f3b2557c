"""Finds the ids whose sequence numbers are known outside their journal."""

from collections.abc import Iterator

from perdure.persistence.values import OFFSETS_PREFIX
from perdure_tools.journal.payloads import decode
from perdure_tools.journal.salvage import History
from perdure_tools.journal.survey import Survey


def with_outboxes(found: Survey) -> Iterator[tuple[History, int]]:
    """Each id that has an outbox, with the highest offset that any has saved."""
    by_name = {each.persistence_id: each for each in found.ids}
    for name, history in by_name.items():
        saved = by_name.get(OFFSETS_PREFIX + name)
        offsets = decode(saved.snapshots[-1].data) if saved and saved.snapshots else {}
        if offsets and isinstance(offsets, dict):
            yield history, max(number for number, *_ in offsets.values())
