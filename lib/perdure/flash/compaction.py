"""Rewrites neighbouring blocks without their dead records, keeping the order.

Dense blocks are left where they are, so idle data costs nothing until wear levelling
moves it. Each rewrite is one erase and one header, and is complete in itself.
"""

from perdure.flash.blocks import OpenBlock
from perdure.flash.layout import ANY_TAG, CONTINUED, HEADER_SIZE, MAP_SLOTS, MARK, PIECE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.log import Log
    from perdure.flash.requests import Steps

# Copying this much of small records takes a Pico about 60 ms, for which actors wait.
_BYTES_PER_STEP = 1024


class Compactor:
    def __init__(self, log: "Log") -> None:
        self._log = log

    def free_slots(self) -> int:
        """How many more blocks may be released before the next header."""
        # Recovering from a power cut may need two of the map's slots.
        return MAP_SLOTS - 2 - len(self._log.free) - len(self._log.retired)

    def live_bytes(self, place: int) -> int:
        """The size of the block at `place` after compaction; 0 if it can just be
        freed."""
        log = self._log
        block = log.order[place]
        if not log.live[block]:
            live = index_bytes = 0
            # By tag, whether the rest of the id's events in this block are live or dead.
            # Numbers rise, so most runs need not be read.
            rest_is_live = {MARK: False}
            for tag, start, stop in log.runs(block):
                before = live
                entry = log.index.by_tag.get(tag)
                if tag in rest_is_live:
                    live += (stop - start) * rest_is_live[tag]
                elif entry and (entry.damaged or not entry.deleted_to):
                    live += stop - start
                elif not (entry and entry.deleted_to == entry.highest):
                    for record in log.blocks.records(block, start, stop):
                        if entry and record.number > entry.deleted_to:
                            rest_is_live[tag] = True
                            live += stop - record.offset
                            break
                        if log.index.is_live(record):
                            live += record.end - record.offset
                        elif entry and record.offset == start:
                            # The id's first record in the next block may settle it.
                            after = log.walk(tag, place + 1, place + 2)
                            _, later = next(after, (0, None))
                            last = later and later.number - (
                                not later.flags & CONTINUED
                            )
                            if last and last + entry.reach <= entry.deleted_to:
                                rest_is_live[tag] = False
                                break
                index_bytes += 4 * (live > before and tag != ANY_TAG)
            needed = live + index_bytes
            # Rewriting gains nothing if nothing is dead and the next record may not fit.
            if (
                live == log.ends[block] - HEADER_SIZE
                and needed + PIECE + 32 > log.usable
            ):
                needed = log.usable
            log.live[block] = 1 + needed
        # A dead block stays if its header says that the next one's first records moved.
        return log.live[block] - 1 or int(log.order[place + 1] in log.starts)

    def compact(self, longest: int, only_cheap: bool) -> "Steps":
        """Release one dead block, or merge up to `longest` neighbours to free one.

        Returns False if nothing is worth merging. With `only_cheap`, it searches only
        near `Log.hand`, and its one erase must free all but two of `longest` blocks.
        """
        log = self._log
        count, usable = log.place_of(log.horizon), log.usable
        hand, wanted = log.place_of(log.hand), usable
        if only_cheap:
            hand, wanted = max(hand + 3 - longest, 0), (longest - 2) * usable
        best = least = -1
        for step in range(min(count, longest) if only_cheap else count):
            first = (hand + step) % count
            gain = cost = 0
            for place in range(first, min(first + longest, count)):
                if not log.live[log.order[place]]:
                    yield  # Measuring a block can take a Pico a tenth of a second.
                live = self.live_bytes(place)
                if not live:
                    log.hand = log.key_at(place)
                    log.release(place)
                    return True
                gain += usable - live
                cost += live
                if not gain or gain >= wanted or only_cheap and cost > usable:
                    break
            if gain >= wanted and (best < 0 or cost < least):
                best, least = first, cost
                if cost <= usable // 2:
                    break
        if best < 0 or (only_cheap and least > min(wanted // 2, usable)):
            return False
        log.hand = log.key_at(best)
        yield self._rewrite(best, log.take())
        return True

    def level_wear(self, limit: int) -> "Steps":
        """Free the least worn idle block, if it was erased at most `limit` times.

        Its data moves to the most worn free block.
        """
        log = self._log
        coldest = -1
        for place in range(log.place_of(log.horizon)):
            block = log.order[place]
            idle = log.stamps[block] + log.blocks.count < log.stamp
            if idle and log.erases[block] <= limit:
                coldest, limit = place, log.erases[block] - 1
        if coldest >= 0:
            if self.live_bytes(coldest):
                yield self._rewrite(coldest, log.take(max))
            else:
                log.release(coldest)

    def _rewrite(self, first: int, block: int) -> "Steps":
        """Fill an erased block from the place `first`, which always fits, and later ones."""
        log = self._log
        target = OpenBlock(log.blocks, block)
        yield
        stop = min(log.place_of(log.horizon), first + self.free_slots())
        place = first
        while place < stop:
            live = self.live_bytes(place)
            # Once a block is gained, splitting another is not worth it.
            if place > first + 1 and live > target.space:
                break
            if live and not (yield self._copy(log.order[place], target)):
                break
            place += 1
            yield
        target.flush()
        target.seal()
        key = log.key_at(first)
        for _ in range(first, place):
            log.release(first)
        log.order.insert(first, block)
        log.ends[block] = target.end
        log.run_counts[block] = len(target.tags)
        yield log.commit, block, key, 0, log.order[first + 1]

    def _copy(self, source: int, target: OpenBlock) -> "Steps":
        """Copy live records. False if some do not fit: the source now starts with those."""
        log = self._log
        start = log.starts.get(source, HEADER_SIZE)
        pause_at = start + _BYTES_PER_STEP
        for record in log.blocks.records(source, start, log.ends[source]):
            if record.offset > pause_at:
                pause_at += _BYTES_PER_STEP
                yield
            if log.index.is_live(record):
                offset, end, flags, tag, link, note, number, body = record
                same_run = len(target.tags) > 0 and target.tags[-1] == tag
                if end - offset > target.space + 4 * same_run:
                    if offset > HEADER_SIZE:
                        log.starts[source] = offset
                        log.live[source] = 0
                    return False
                target.add(flags, tag, link, note, number, body)
        return True
