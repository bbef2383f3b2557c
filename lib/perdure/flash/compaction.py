"""Rewrites neighbouring blocks without their dead records, keeping the order.

Dense blocks are left where they are, so idle data costs nothing until wear levelling
moves it. Each rewrite is one erase and one header, and is complete in itself.
"""

from perdure.flash.blocks import Filling
from perdure.flash.layout import MARK, PIECE, START
from perdure.flash.log import ANY_TAG

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.layout import Steps
    from perdure.flash.log import Log

# A map has 32 slots for free and retired blocks. Recovering from a cut may need two.
_MAP_SLOTS = 30


def free_slots(log: "Log") -> int:
    """How many more blocks may be released before the next header."""
    return _MAP_SLOTS - len(log.free) - len(log.retired)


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
                    if later and later[1][6] + stream.reach <= stream.deleted_to:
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


def compact(log: "Log", longest: int, nearby: bool = False) -> "Steps":
    """Take a step towards freeing a block out of `longest` neighbours at most.

    Returns False if none is worth taking. With `nearby`, only a cheap one at the hand is.
    """
    count = log.index_of(log.horizon)
    hand = log.index_of(log.hand)
    best = least = -1
    measured = 0
    for step in range(min(count, longest) if nearby else count):
        first = (hand + step) % count
        gain = cost = 0
        for index in range(first, min(first + longest, count)):
            if not log.live[log.order[index]]:
                measured += 1
                if measured % 8 == 0:
                    yield
            live = measure(log, index)
            if not live:
                log.hand = log.keys[log.order[index]]
                log.release(index)
                return True
            gain += log.usable - live
            cost += live
            if not gain or gain >= log.usable:
                break
        if gain >= log.usable and (best < 0 or cost < least):
            best, least = first, cost
            if cost <= log.usable // 2:
                break
    if nearby and least > log.usable // 2:
        return False
    if best >= 0:
        log.hand = log.keys[log.order[best]]
        yield _rewrite(log, best, log.take())
    return best >= 0


def level_wear(log: "Log", limit: int) -> "Steps":
    """Free the least worn idle block, if it was erased at most `limit` times."""
    coldest = -1
    for index in range(log.index_of(log.horizon)):
        block = log.order[index]
        idle = log.stamps[block] + log.blocks.count < log.stamp
        if idle and log.erases[block] <= limit:
            coldest, limit = index, log.erases[block] - 1
    if coldest >= 0:
        if measure(log, coldest):
            yield _rewrite(log, coldest, log.take(max))
        else:
            log.release(coldest)


def _rewrite(log: "Log", first: int, block: int) -> "Steps":
    """Fill an erased block from `order[first]`, which always fits, and those after it."""
    target = Filling(log.blocks, block)
    yield
    stop = min(log.index_of(log.horizon), first + free_slots(log))
    index = first
    while index < stop:
        # Once a block is gained, splitting another is not worth it.
        if index > first + 1 and measure(log, index) > target.space:
            break
        source = log.order[index]
        if measure(log, index) and not _copy(log, source, target):
            break
        index += 1
        yield
    target.flush()
    target.seal()
    key = log.keys[log.order[first]]
    for _ in range(first, index):
        log.release(first)
    log.order.insert(first, target.block)
    log.ends[target.block] = target.end
    log.run_counts[target.block] = len(target.tags)
    yield log.commit, target.block, key, 0, log.order[first + 1]


def _copy(log: "Log", source: int, target: Filling) -> bool:
    """Copy live records. If some do not fit, the source now starts with those."""
    start = log.starts.get(source, START)
    for record in log.blocks.records(source, start, log.ends[source]):
        if log.streams.is_live(record):
            offset, end, flags, tag, link, note, number, body = record
            continues = len(target.tags) > 0 and target.tags[-1] == tag
            if end - offset > target.space + 4 * continues:
                if offset > START:
                    log.starts[source] = offset
                    log.live[source] = 0
                return False
            target.add(flags, tag, link, note, number, body)
    return True
