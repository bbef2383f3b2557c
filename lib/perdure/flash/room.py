"""Makes room before a write: frees dead blocks, evicts, moves the horizon, levels wear."""

from perdure.flash.compaction import compact, free_slots, level_wear, measure
from perdure.flash.deletion import evict
from perdure.flash.layout import MARK, START
from perdure.flash.quota import (
    DELETION,
    EVENTS,
    LARGE_SNAPSHOT,
    SMALL_SNAPSHOT,
    capacity,
    headroom,
    held_bytes,
    index_bytes,
    reserve,
    room,
    shared_room,
    stored_size,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.layout import Steps
    from perdure.flash.log import Log
    from perdure.flash.streams import Stream

# Free blocks kept at hand where that costs nothing, to stand in for ones that fail.
_STANDBY = 12


def admit(log: "Log", stream: "Stream", size: int, kind: int, freed: int) -> "Steps":
    """Prepare for appending `size` bytes of an id. Returns whether they may be."""
    left = headroom(log, stream.held_bytes()) if kind == EVENTS else 0
    # No compaction could help, so none is tried.
    if kind == EVENTS and held_bytes(log) + size + left > capacity(log):
        return False
    if (yield _make_room(log, size, kind, left)):
        return True
    if kind == DELETION:
        # The very last room is for a deletion that frees a block for certain.
        return room(log) >= size + (0 if freed >= 2 * log.usable else 768)
    if kind == EVENTS:
        if stream.held_bytes() > shared_room(log):
            return False
        size += left + reserve(log, EVENTS) - reserve(log, SMALL_SNAPSHOT)
    if room(log) < size + reserve(log, DELETION):
        return False
    events = stream.event_bytes - stream.expendable_bytes
    if kind == LARGE_SNAPSHOT and events >= size + 2 * log.usable:
        # It borrows the reserve, which deleting those events gives back.
        return True
    return (yield _lacks_only_dead_room(log, size))


def _make_room(log: "Log", size: int, kind: int, left: int) -> "Steps":
    """Whether `size` bytes now fit above the reserve.

    `left` more must be free, or in expendable events.
    """
    streams = log.streams
    last_key = log.position()[0]
    level = size > log.head.space and log.unused == log.blocks.count
    fruitless = 0
    # A mark comes last if the last try at making room was refused, or was cut.
    tried = log.link >> 8 == MARK
    while True:
        slots = free_slots(log)
        if slots > 0 and log.available() < _STANDBY:
            index = log.index_of(log.hand)
            if index < log.index_of(log.horizon) and not measure(log, index):
                log.release(index)
                continue
        needed = size + reserve(log, kind)
        may_evict = streams.expendable_bytes and kind != DELETION and room(log) < needed
        needed += max(left - streams.expendable_bytes, 0)
        short = room(log) < needed
        plenty = may_evict and _has_plenty_of_history(log)
        # The bound keeps records that make no sense from wearing the flash out.
        if short and slots > 0 and fruitless < 2 * log.blocks.count:
            before = log.available()
            longest = 3 if plenty else 256 if kind <= SMALL_SNAPSHOT else 16
            if (yield compact(log, longest, bool(plenty))):
                fruitless = 0 if log.available() > before else fruitless + 1
                continue
        if plenty and (yield evict(log)):
            continue
        # The more ids there are, the longer their state records are left alone.
        window = max(min(6, log.blocks.count // 4), streams.state_bytes // 1024)
        ahead = (size - log.head.space) // log.usable + 1
        if short:
            due = kind == DELETION or not log.exhausted
            if due and tried and kind != DELETION:
                due = yield _worth_restating(log, size, kind, needed)
                tried = not due
        else:
            due = log.position()[0] + ahead - log.horizon >= window
        if due and log.horizon < last_key and (yield _move_horizon(log)):
            continue
        if may_evict and (yield evict(log)):
            log.exhausted = tried = False
            continue
        if level and not short and slots > 0 and log.published:
            level = False
            erases = max(log.erases[block] for block in log.free[: log.published])
            # Idle data moves to a worn block, and gives up its fresh one.
            limit = erases - min(2 + erases // 4, 64)
            if min(log.erases) <= limit:
                yield level_wear(log, limit)
                continue
        log.exhausted = short and (log.exhausted or not tried)
        return not short


def _has_plenty_of_history(log: "Log") -> bool:
    """Whether expendable events fill three quarters of the room that they could.

    Dropping some is then far cheaper than squeezing out the dead records among them.
    """
    expendable = log.streams.expendable_bytes
    dead = capacity(log) - held_bytes(log) - expendable - index_bytes(log)
    return expendable > 3 * dead


def _move_horizon(log: "Log") -> "Steps":
    """Store anew the states that only the oldest block of the window holds."""
    streams = log.streams.by_tag.values()
    states = [stream.state() for stream in streams if stream.stated <= log.horizon]
    # The newest operation counts as torn if it is damaged. A mark takes that place.
    # It also tells the next boot of the move, if no header has by then.
    mark = [(MARK, log.horizon + 1, 0, b"")]
    if stored_size(states + mark) + 1024 * bool(states) > room(log):
        return False
    if states:
        yield log.append(states)
    yield log.append(mark)
    log.horizon += 1
    log.restated_ids = len(log.streams.by_tag)
    return True


def _lacks_only_dead_room(log: "Log", size: int) -> "Steps":
    """Whether a write lacks only room that the reserve lent to dead records."""
    dead = (yield _spare(log, 0)) - log.streams.state_bytes
    for record in log.blocks.records(log.head.block, START, log.head.end):
        if not log.streams.is_live(record):
            dead += record[1] - record[0]
    return room(log) + min(dead, 2 * log.usable) >= size + reserve(log, SMALL_SNAPSHOT)


def _worth_restating(log: "Log", size: int, kind: int, needed: int) -> "Steps":
    """Whether moving the horizon up to the head may bring the room to `needed`."""
    urgent = kind == SMALL_SNAPSHOT
    if urgent and room(log) < size + reserve(log, DELETION):
        return True
    head_key = log.position()[0]
    restated = 0
    for stream in log.streams.by_tag.values():
        if stream.stated < head_key:
            restated += stream.state_bytes()
    # Compaction has tried every stretch that does not reach the window.
    spare = yield _spare(log, 0 if urgent else max(log.index_of(log.horizon) - 15, 0))
    return room(log) + spare - spare % log.usable - restated >= needed


def _spare(log: "Log", first: int) -> "Steps":
    """What no live event or snapshot needs, from `order[first]` up to the head."""
    spare = 0
    for index in range(first, len(log.order) - 1):
        spare += log.usable - measure(log, index)
        if index % 8 == 7:
            yield
    return spare
