"""Weighs the dead records that a full log cannot reclaim yet. Loaded on need."""

from perdure.flash.layout import START
from perdure.flash.room import (
    DELETION,
    ORDINARY,
    SMALL_SNAPSHOT,
    measure,
    reserve,
    room,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.layout import Steps
    from perdure.flash.log import Log


def snapshot_fits(log: "Log", size: int) -> "Steps":
    """Whether a small snapshot lacks only room that the reserve lent to dead records."""
    if room(log) < size + reserve(log, DELETION):
        return False
    dead = (yield _spare(log, 0)) - log.streams.state_bytes
    for record in log.blocks.records(log.head.block, START, log.head.end):
        if not log.streams.is_live(record):
            dead += record[1] - record[0]
    return room(log) + min(dead, 2 * log.usable) >= size + reserve(log, SMALL_SNAPSHOT)


def worth_restating(log: "Log", size: int, kind: int) -> "Steps":
    """Whether moving the horizon up to the head may make room for `size` bytes."""
    if kind != ORDINARY and room(log) < size + reserve(log, DELETION):
        return True
    head_key = log.position()[0]
    restated = 0
    for stream in log.streams.by_tag.values():
        if stream.stated < head_key:
            restated += stream.state_bytes()
    # Compaction has tried every stretch that does not reach the window.
    first = max(log.index_of(log.horizon) - 15, 0) if kind == ORDINARY else 0
    spare = yield _spare(log, first)
    freed = spare - spare % log.usable
    return room(log) + freed - restated >= size + reserve(log, kind)


def _spare(log: "Log", first: int) -> "Steps":
    """What no live event or snapshot needs, from `order[first]` up to the head."""
    spare = 0
    for index in range(first, len(log.order) - 1):
        spare += log.usable - measure(log, index)
        if index % 8 == 7:
            yield
    return spare
