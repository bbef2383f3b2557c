"""Decides whether a write may have its space, and collects garbage to provide it.

Each priority of write leaves a reserve for the more urgent ones, so that a full log can
always be emptied. Above the reserves, a share is kept for ids that hold little, so that
one id's backlog stops only that id.
"""

from perdure.flash.compaction import Compactor
from perdure.flash.events import StoredEvents
from perdure.flash.layout import BOOKKEEPING, HEADER_SIZE, MARK, OVERHEAD, Item

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.index import Entry
    from perdure.flash.log import Log
    from perdure.flash.requests import Steps

# The priorities of writes, the most urgent first.
DELETION = 0
SMALL_SNAPSHOT = 1
LARGE_SNAPSHOT = 2
EVENTS = 3

# Up to this many blocks are kept free if that needs no copying, to replace bad ones.
_STANDBY = 12
# What `space_for` may add to one event, and the fast path must therefore leave.
_MARGIN = 384


class Usage:
    """How full and how worn a log is.

    `used_bytes` counts live events and snapshots with what the log adds to them.
    `expendable_bytes` is the part of those that goes when its room is needed.
    `erase_counts` is by block, since the region was formatted.
    """

    def __init__(
        self,
        used_bytes: int,
        capacity_bytes: int,
        erase_counts: "list[int]",
        retired_blocks: "list[int]",
        expendable_bytes: int = 0,
    ) -> None:
        self.used_bytes = used_bytes
        self.expendable_bytes = expendable_bytes
        self.capacity_bytes = capacity_bytes
        self.percent = min(100 * used_bytes // capacity_bytes, 100)
        self.erase_counts = erase_counts
        self.retired_blocks = retired_blocks

    def __repr__(self) -> str:
        return "<Usage: %d of %d bytes, up to %d erases a block, %d retired>" % (
            self.used_bytes,
            self.capacity_bytes,
            max(self.erase_counts),
            len(self.retired_blocks),
        )


def space_for(items: "list[Item]") -> int:
    """An upper bound on the space for items, with run index and unused ends of blocks."""
    size = 0
    for item in items:
        size += len(item.body) + OVERHEAD + 8
    # A state record comes last and is never split, so it may leave its own size unused.
    return size + size // 8 + max(288, len(item.body) if item.tag & BOOKKEEPING else 0)


class Allocator:
    """A view of a log's space. It has no state of its own."""

    def __init__(self, log: "Log") -> None:
        self._log = log

    def usage(self) -> Usage:
        log = self._log
        expendable = log.index.expendable_bytes
        used = log.index.held_bytes() + expendable + self.run_index_bytes()
        capacity = max(self.limit_per_id(), used)
        return Usage(used, capacity, list(log.erases), sorted(log.retired), expendable)

    def limit_per_id(self) -> int:
        """The most bytes that one id can hold."""
        return max(self._capacity() - self._headroom(), 1)

    def run_index_bytes(self) -> int:
        """At most what live events take in run indexes: 4 bytes at each change of id."""
        events = most = 0
        for entry in self._log.index.by_tag.values():
            count = min(entry.highest - entry.deleted_to, entry.event_bytes // OVERHEAD)
            events, most = events + count, max(most, count)
        return 4 * min(events, 2 * (events - most))

    def credit(self) -> int:
        """How many bytes of events any id may append without `admit`."""
        lacking = max(self._headroom() - self._log.index.expendable_bytes, 0)
        return self._free_bytes() - self._reserve(EVENTS) - lacking - _MARGIN

    def room_for_events(self, entry: "Entry | None") -> int:
        """What an id can surely still write, give or take a few records."""
        index = self._log.index
        # Two estimates, of which the larger is used: the space free without compaction,
        # and the capacity less live data and the worst overhead.
        without_compaction = (
            self._free_bytes() + index.expendable_bytes - self._reserve(EVENTS)
        )
        free = (
            max(without_compaction, self._capacity() - index.held_bytes() * 5 // 4)
            * 7
            // 8
        )
        held = entry.held_bytes() if entry else 0
        in_share = min(free * 7 // 8 - self._headroom(held), self._share() - held)
        return max(free - self._headroom(), in_share, 0)

    def snapshot_priority(self, entry: "Entry", size: int) -> int:
        """The priority of a snapshot. One that lets no event be deleted gets no
        reserve."""
        held = entry.held_bytes()
        frees_nothing = entry.event_bytes == entry.expendable_bytes
        if frees_nothing and entry.snapshot_count() > 1 and held > self._share():
            return EVENTS
        if size <= 1024 + 128:
            return SMALL_SNAPSHOT
        return LARGE_SNAPSHOT if size <= held else EVENTS

    def admit(self, entry: "Entry", size: int, priority: int, freed: int) -> "Steps":
        """Prepare for appending `size` bytes of an id. Returns whether they may be.

        `freed` is how many bytes the write makes dead or expendable.
        """
        log = self._log
        headroom = 0
        if priority == EVENTS:
            headroom = self._headroom(entry.held_bytes())
            if log.index.held_bytes() + size + headroom > self._capacity():
                return False  # No garbage collection could help.
        if (yield self._collect_garbage(size, priority, headroom)):
            return True
        free = self._free_bytes()
        if priority == DELETION:
            # The very last bytes are for a deletion that frees a block for certain.
            return free >= size + (0 if freed >= 2 * log.usable else 768)
        if priority == EVENTS:
            if entry.held_bytes() > self._share():
                return False
            size += headroom + self._reserve(EVENTS) - self._reserve(SMALL_SNAPSHOT)
        if free < size + self._reserve(DELETION):
            return False
        events = entry.event_bytes - entry.expendable_bytes
        if priority == LARGE_SNAPSHOT and events >= size + 2 * log.usable:
            # It borrows the reserve, which deleting those events gives back.
            return True
        # The reserve allows for two blocks of dead records that cannot be reclaimed. Dead
        # records that exist now are part of that allowance, so they count as free here.
        dead = (yield self._dead_bytes(0)) - log.index.state_bytes
        for record in log.blocks.records(log.head.block, HEADER_SIZE, log.head.end):
            if not log.index.is_live(record):
                dead += record.end - record.offset
        return free + min(dead, 2 * log.usable) >= size + self._reserve(SMALL_SNAPSHOT)

    def _free_bytes(self) -> int:
        """What can be appended now. One block stays free, for compaction to fill."""
        log = self._log
        return log.head.space + (log.available() - 1) * log.usable

    def _reserve(self, priority: int) -> int:
        """The bytes that a write of this priority must leave free."""
        log = self._log
        states = log.index.state_bytes
        # Moving the horizon may restate two blocks' states before it frees a block.
        reserve = min(3 * states, 5 * log.usable) // 2 + 128
        if priority == DELETION:
            return reserve + 1536
        # Up to a block of dead records in the head, and another spread over the rest,
        # cannot be reclaimed. All but small regions also keep a block in case one fails.
        reserve += log.usable * (2 if log.blocks.count < 16 else 3)
        if priority == SMALL_SNAPSHOT:
            return reserve
        return reserve + min(states, log.usable) + 2176

    def _capacity(self) -> int:
        """The most bytes that all ids together can hold."""
        log = self._log
        space = (log.blocks.count - len(log.retired) - 1) * log.usable
        return max(space - self._reserve(EVENTS), 1)

    def _share(self) -> int:
        """The part of the capacity that is for snapshots, and ids that hold little."""
        capacity = self._capacity()
        if self._log.blocks.count < 16:
            return capacity // 8
        return min(capacity // 4, max(capacity // 16, 12_288))

    def _headroom(self, held: "int | None" = None) -> int:
        """The bytes above the reserve that an id holding `held` bytes must leave to
        others.

        Without `held`, it is for an id over its share. Expendable events count as free.
        """
        share = self._share()
        if held is None or held > share:
            return share + self._log.index.snapshot_bytes
        # So that a second backlog leaves some for a third id, and so on.
        return held // 8

    def _collect_garbage(self, size: int, priority: int, headroom: int) -> "Steps":
        """Free blocks, evict, move the horizon and level wear, as far as is due.

        Returns whether `size` bytes now fit above the reserve, with `headroom` more
        that is free or in expendable events.
        """
        log = self._log
        index, compactor = log.index, Compactor(log)
        last_key = log.head_key()
        may_level = size > log.head.space and log.unused == log.blocks.count
        steps_without_gain = 0
        # A mark comes last if the previous collection failed, or was cut.
        tried = log.ends_in_mark()
        while True:
            may_release = compactor.free_slots() > 0
            if may_release and log.available() < _STANDBY:
                place = log.place_of(log.hand)
                if place < log.place_of(log.horizon) and not compactor.live_bytes(
                    place
                ):
                    log.release(place)
                    continue
            free, needed = self._free_bytes(), size + self._reserve(priority)
            expendable = index.expendable_bytes
            may_evict = expendable > 0 and priority != DELETION and free < needed
            needed += max(headroom - expendable, 0)
            short = free < needed
            # If expendable events fill three quarters of the space that they could,
            # evicting is far cheaper than squeezing out the dead records among them.
            evict_first = may_evict and 4 * expendable > 3 * (
                self._capacity() - index.held_bytes() - self.run_index_bytes()
            )
            # The bound stops corrupt records from causing endless compaction, and so
            # wear.
            if short and may_release and steps_without_gain < 2 * log.blocks.count:
                before = log.available()
                longest = 256 if priority <= SMALL_SNAPSHOT else 16
                if evict_first:
                    # Evicting a few blocks ahead lets one erase free them all.
                    longest = 2 + min(max(log.blocks.count // 16, 1), 3)
                if (yield compactor.compact(longest, evict_first)):
                    steps_without_gain = (
                        0 if log.available() > before else steps_without_gain + 1
                    )
                    continue
            if evict_first and (yield self._evict()):
                continue
            if short:
                due = priority == DELETION or not log.exhausted
                if due and tried and priority != DELETION:
                    due = yield self._worth_moving_horizon(size, priority, needed)
                    tried = not due
            else:
                # The more ids there are, the longer their state records are left alone.
                window = min(3 + index.state_bytes // 256, 6, log.blocks.count // 4)
                window = max(window, index.state_bytes // 1024)
                new_blocks = (size - log.head.space) // log.usable + 1
                due = log.head_key() + new_blocks - log.horizon >= window
            if due and log.horizon < last_key and (yield self._move_horizon()):
                continue
            if may_evict and (yield self._evict()):
                log.exhausted = tried = False
                continue
            if may_level and not short and may_release and log.published:
                may_level = False
                erases = max(log.erases[block] for block in log.free[: log.published])
                limit = erases - min(2 + erases // 4, 64)
                if min(log.erases) <= limit:
                    yield compactor.level_wear(limit)
                    continue
            log.exhausted = short and (log.exhausted or not tried)
            return not short

    def _evict(self) -> "Steps":
        """Evict from the id with the most expendable events. False if there is none.

        So a busy id never pushes out the history of one that holds little.
        """
        log = self._log
        by_tag = log.index.by_tag
        entry = max(
            by_tag.values(),
            key=lambda each: 0 if each.damaged else each.expendable_bytes,
        )
        most = entry.expendable_bytes
        if entry.damaged or not most or not self._fits_state_of(entry):
            return False
        place = yield StoredEvents(log, entry).evict_oldest()
        # Ids that hold nearly as much leave that block too, which saves copying them.
        tags = {tag: None for tag, _, _ in log.runs(log.order[place])}
        for tag in sorted(tags):
            other = by_tag.get(tag)
            if other and other is not entry and not other.damaged:
                if 2 * other.expendable_bytes > most and self._fits_state_of(other):
                    yield
                    yield StoredEvents(log, other).evict_oldest(place)
        yield  # Each has read a block, for which actors wait.
        return True

    def _fits_state_of(self, entry: "Entry") -> bool:
        return self._free_bytes() >= space_for([entry.state()])

    def _move_horizon(self) -> "Steps":
        """Move the horizon one block on, after rewriting the state records that it
        passes."""
        log = self._log
        entries = log.index.by_tag.values()
        states = [entry.state() for entry in entries if entry.state_key <= log.horizon]
        # A damaged last operation would be dropped as torn, so a mark comes after the
        # states. The mark also stores the new horizon, until a header does.
        mark = [Item(MARK, log.horizon + 1, 0, b"")]
        if space_for(states + mark) + 1024 * bool(states) > self._free_bytes():
            return False
        if states:
            yield log.append(states)
        yield log.append(mark)
        log.horizon += 1
        log.restated_ids = len(log.index.by_tag)
        return True

    def _worth_moving_horizon(self, size: int, priority: int, needed: int) -> "Steps":
        """Whether moving it up to the head may bring the free bytes to `needed`."""
        log, free = self._log, self._free_bytes()
        urgent = priority == SMALL_SNAPSHOT
        if urgent and free < size + self._reserve(DELETION):
            return True
        for entry in log.index.by_tag.values():
            if entry.state_key < log.head_key():
                needed += entry.state_bytes()
        # Compaction has tried every stretch that does not reach the window.
        first = 0 if urgent else max(log.place_of(log.horizon) - 15, 0)
        dead = yield self._dead_bytes(first)
        return free + dead - dead % log.usable >= needed

    def _dead_bytes(self, first: int) -> "Steps":
        """The bytes that compaction could free, from the place `first` up to the head."""
        log = self._log
        compactor = Compactor(log)
        dead = 0
        for place in range(first, len(log.order) - 1):
            dead += log.usable - compactor.live_bytes(place)
            if place % 8 == 7:
                yield
        return dead
