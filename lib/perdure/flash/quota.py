"""How much room there is, and how much of it each kind of write must leave to others."""

from perdure.flash.layout import OVERHEAD
from perdure.flash.usage import Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.layout import Item
    from perdure.flash.log import Log
    from perdure.flash.streams import Stream

# Kinds of write. Each must leave room for the kinds before it.
DELETION = 0
SMALL_SNAPSHOT = 1
LARGE_SNAPSHOT = 2
EVENTS = 3


def room(log: "Log") -> int:
    """The bytes that can be appended. One block stays free, for compaction to fill."""
    return log.head.space + (log.available() - 1) * log.usable


def stored_size(items: "list[Item]") -> int:
    """At least what items take, with their index entries and ends of blocks unused."""
    size = 0
    for item in items:
        size += len(item[3]) + OVERHEAD + 8
    # A state record is never split, so it may leave its own size unused.
    return size + size // 8 + max(288, len(items[-1][3]) if items[-1][0] & 2 else 0)


def reserve(log: "Log", kind: int) -> int:
    """The room that must be left after a write, so that a full log can be emptied."""
    states = log.streams.state_bytes
    # Moving the horizon may restate two blocks' states before it frees a block.
    restating = min(3 * states, 5 * log.usable) // 2 + 128
    if kind == DELETION:
        return restating + 1536
    # Up to a block of dead records in the head, and another spread over the rest,
    # cannot be reclaimed. All but small regions also keep a block in case one fails.
    small = restating + log.usable * (2 if log.blocks.count < 16 else 3)
    return small if kind == SMALL_SNAPSHOT else small + min(states, log.usable) + 2176


def capacity(log: "Log") -> int:
    """What all ids together can fill."""
    space = (log.blocks.count - len(log.retired) - 1) * log.usable
    return max(space - reserve(log, EVENTS), 1)


def shared_room(log: "Log") -> int:
    """The part of the capacity that is for snapshots, and for ids that hold little."""
    whole = capacity(log)
    if log.blocks.count < 16:
        return whole // 8
    return min(whole // 4, max(whole // 16, 12_288))


def headroom(log: "Log", held: int) -> int:
    """What the events of an id that holds so many bytes must leave, above the reserve.

    Expendable events count as left.
    """
    shared = shared_room(log)
    if held > shared:
        return shared + log.streams.snapshot_bytes
    # So that a second backlog leaves some for a third id, and so on.
    return held // 8


def snapshot_kind(log: "Log", stream: "Stream", size: int) -> int:
    """A snapshot that can free nothing is a backlog like any other."""
    events = stream.event_bytes - stream.expendable_bytes
    if not events and stream.snapshot_count() > 1:
        if stream.held_bytes() > shared_room(log):
            return EVENTS
    if size <= 1024 + 128:
        return SMALL_SNAPSHOT
    return LARGE_SNAPSHOT if size <= stream.held_bytes() else EVENTS


def held_bytes(log: "Log") -> int:
    """What all ids hold that is not expendable."""
    streams = log.streams
    return streams.data_bytes + streams.state_bytes - streams.expendable_bytes


def room_for_events(log: "Log", stream: "Stream | None") -> int:
    """What an id can surely still write, give or take a few records."""
    # The first counts no dead records as free. The second allows for all overhead.
    at_hand = room(log) + log.streams.expendable_bytes - reserve(log, EVENTS)
    free = max(at_hand, capacity(log) - held_bytes(log) * 5 // 4) * 7 // 8
    held = stream.held_bytes() if stream else 0
    as_little = min(free * 7 // 8 - headroom(log, held), shared_room(log) - held)
    return max(free - headroom(log, capacity(log)), as_little, 0)


def index_bytes(log: "Log") -> int:
    """At most what live events take in indexes: an entry at each change of id."""
    events = most = 0
    for stream in log.streams.by_tag.values():
        count = min(stream.highest - stream.deleted_to, stream.event_bytes // OVERHEAD)
        events, most = events + count, max(most, count)
    return 4 * min(events, 2 * (events - most))


def usage_of(log: "Log") -> Usage:
    expendable = log.streams.expendable_bytes
    used = held_bytes(log) + expendable + index_bytes(log)
    limit = max(capacity(log) - headroom(log, capacity(log)), used, 1)
    return Usage(used, limit, list(log.erases), sorted(log.retired), expendable)
