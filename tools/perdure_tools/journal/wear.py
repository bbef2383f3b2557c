"""Estimates how long a journal's flash and its free space will last."""

from dataclasses import dataclass

from perdure.flash.layout import HEADER_SIZE, OVERHEAD
from perdure_tools.journal.survey import Survey

_TYPICAL_PAYLOAD_BYTES = 32
# Wear levelling keeps the most worn block within this multiple of the mean.
_UNEVENNESS = 1.5


@dataclass(frozen=True)
class Outlook:
    erases_per_event: float
    events_until_worn: float
    events_until_full: float


def held_bytes(found: Survey) -> int:
    """The bytes that cannot be evicted. Expendable events count as free space."""
    return found.used_bytes - found.expendable_bytes


def outlook(found: Survey, cycles: int) -> Outlook:
    events_held = (event for each in found.ids for event in each.events)
    sizes = [len(event.payload) + len(event.details) for event in events_held]
    event_bytes = OVERHEAD + (
        sum(sizes) / len(sizes) if sizes else _TYPICAL_PAYLOAD_BYTES
    )
    # Compaction copies what is live, so a fuller region gains less from each erase.
    free_share = max(0.1, 1 - held_bytes(found) / max(1, found.capacity_bytes))
    per_event = event_bytes / (found.block_size - HEADER_SIZE) / free_share
    erases = [block.erase_count for block in found.blocks]
    events = sum(each.highest for each in found.ids)
    if events and sum(erases) >= len(erases):
        # Once the log has wrapped, its history also shows what snapshots cost.
        per_event = max(per_event, sum(erases) / events)
    working = sum(block.state != "retired" for block in found.blocks)
    erases_left = max(0, cycles - max(erases)) * working / _UNEVENNESS
    room = max(0, found.capacity_bytes - held_bytes(found))
    return Outlook(per_event, erases_left / per_event, room / event_bytes)


def duration(seconds: float) -> str:
    year = 365.25 * 86_400
    if seconds > 1000 * year:
        return "over 1,000 years"
    for unit, size in (
        ("years", year),
        ("days", 86_400),
        ("hours", 3600),
        ("minutes", 60),
    ):
        if seconds >= 2 * size:
            return f"about {seconds / size:.0f} {unit}"
    return f"about {seconds:.0f} seconds"
