"""Makes room before a write: moves the horizon, frees dead blocks, levels wear."""

from perdure.flash.layout import DISTANCE, MARK, OVERHEAD, PIECE, START
from perdure.flash.log import ANY_TAG

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.layout import Item, Steps
    from perdure.flash.log import Log

# Kinds of write, by how much room they must leave for the kinds before them.
DELETION = 0
SMALL_SNAPSHOT = 1
ORDINARY = 2

# A map has 32 slots for free and retired blocks. Recovering from a cut may need two.
MAP_SLOTS = 30
# Free blocks kept at hand where that costs nothing, to stand in for ones that fail.
_STANDBY = 12


def room(log: "Log") -> int:
    """The bytes that can be appended. One block stays free, for compaction to fill."""
    return log.head.space + (log.available() - 1) * log.usable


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


def stored_size(items: "list[Item]") -> int:
    """At least what items take, with their index entries and ends of blocks unused."""
    size = 0
    for item in items:
        size += len(item[3]) + OVERHEAD + 8
    # A state record is never split, so it may leave its own size unused.
    return size + size // 8 + max(288, len(items[-1][3]) if items[-1][0] & 2 else 0)


def make_room(log: "Log", size: int, kind: int) -> "Steps":
    """Prepare for appending `size` bytes. Returns whether they may be appended."""
    last_key = log.position()[0]
    level = size > log.head.space and log.unused == log.blocks.count
    fruitless = 0
    # A mark comes last if the last try at making room was refused, or was cut.
    tried = log.link >> 8 == MARK
    while True:
        slots = MAP_SLOTS - len(log.free) - len(log.retired)
        if slots > 0 and log.available() < _STANDBY:
            index = log.index_of(log.hand)
            if index < log.index_of(log.horizon) and not measure(log, index):
                log.release(index)
                continue
        if log.torn:
            from perdure.flash.damage import replace_head

            yield replace_head(log)
            continue
        short = room(log) < size + reserve(log, kind)
        # The bound keeps records that make no sense from wearing the flash out.
        if short and slots > 0 and fruitless < 2 * log.blocks.count:
            from perdure.flash.compaction import compact

            before = log.available()
            if (yield compact(log, kind != ORDINARY)):
                fruitless = 0 if log.available() > before else fruitless + 1
                continue
        # The more ids there are, the longer their state records are left alone.
        window = max(min(6, log.blocks.count // 4), log.streams.state_bytes // 1024)
        ahead = (size - log.head.space) // log.usable + 1
        if short:
            due = kind == DELETION or not log.exhausted
            if due and tried and kind != DELETION:
                from perdure.flash.crowding import worth_restating

                due = yield worth_restating(log, size, kind)
                tried = not due
        else:
            due = log.position()[0] + ahead - log.horizon >= window
        if due and log.horizon < last_key and (yield _move_horizon(log)):
            continue
        if level and not short and slots > 0 and log.published:
            level = False
            erases = max(log.erases[block] for block in log.free[: log.published])
            # Idle data moves to a worn block, and gives up its fresh one.
            limit = erases - min(2 + erases // 4, 64)
            if min(log.erases) <= limit:
                from perdure.flash.compaction import level_wear

                yield level_wear(log, limit)
                continue
        log.exhausted = short and (log.exhausted or not tried)
        if short and kind == SMALL_SNAPSHOT:
            from perdure.flash.crowding import snapshot_fits

            return (yield snapshot_fits(log, size))
        return not short or kind == DELETION and room(log) >= size


def _move_horizon(log: "Log") -> "Steps":
    """Store anew the states that only the oldest block of the window holds."""
    streams = log.streams.by_tag.values()
    states = [stream.state() for stream in streams if stream.stated <= log.horizon]
    # The newest operation counts as torn if it is damaged. A mark takes that place.
    mark = [(MARK, 0, 0, b"")]
    if stored_size(states + mark) + 1024 * bool(states) > room(log):
        return False
    if states:
        yield log.append(states)
    yield log.append(mark)
    log.horizon += 1
    log.restated_ids = len(log.streams.by_tag)
    return True


def measure(log: "Log", index: int) -> int:
    """The bytes that `order[index]` needs if compacted; 0 if it can simply go."""
    block = log.order[index]
    if not log.live[block]:
        streams = log.streams
        live = entries = 0
        for tag, start, stop in log.runs(block):
            before = live
            stream = streams.by_tag.get(tag)
            if stream and (stream.damaged or not stream.deleted_to):
                live += stop - start
            elif tag != MARK and not (stream and stream.deleted_to == stream.highest):
                if stream and stop - start > 2 * PIECE:
                    # Numbers rise, so one record of the next block may speak for all.
                    later = next(log.walk(tag, index + 1, index + 2), None)
                    if later and later[1][6] + DISTANCE <= stream.deleted_to:
                        continue
                for record in log.blocks.records(block, start, stop):
                    if stream and record[6] > stream.deleted_to:
                        live += stop - record[0]
                        break
                    if streams.is_live(record):
                        live += record[1] - record[0]
            entries += 4 * (live > before and tag != ANY_TAG)
        # Rewriting gains nothing if nothing is dead and the next record may not fit.
        full = (
            live == log.ends[block] - START and live + entries + PIECE + 32 > log.usable
        )
        log.live[block] = 1 + (log.usable if full else live + entries)
    # Only its header says that the next block's first records have moved.
    return log.live[block] - 1 or int(log.order[index + 1] in log.starts)
