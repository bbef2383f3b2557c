"""Deletes an id's oldest events: on request, or expendable ones when room is needed."""

from perdure.flash.layout import CONTINUED, DISTANCE, OVERHEAD, PIECE
from perdure.flash.quota import DELETION, room, stored_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.engine import Engine
    from perdure.flash.layout import Item, Steps
    from perdure.flash.log import Log
    from perdure.flash.streams import Stream


def delete(log: "Log", engine: "Engine", name: str, last: int) -> "Steps":
    stream = log.streams.find(name)
    last = min(last, stream.highest)
    if last > stream.deleted_to:
        gone = yield _bytes_to(log, stream, last)
        _let_go_of_writer(stream, last)
        state = yield _without, log, stream, last, gone
        yield engine.write(log, stream, [state], DELETION, freed=gone)
        log = engine.mounted()
        log.forget_measurements()
        _note_size(log.streams.at(stream.tag))


def mark_expendable(log: "Log", engine: "Engine", name: str, last: int) -> "Steps":
    stream = log.streams.find(name)
    last = min(last, stream.highest)
    if last <= stream.deleted_to:
        last = 0
    if last != stream.expendable_to:
        size = last and (yield _bytes_to(log, stream, last))
        _let_go_of_writer(stream, last)
        state = stream.state(expendable=(last, size))
        freed = size - stream.expendable_bytes
        yield engine.write(log, stream, [state], DELETION, freed=freed)
        _note_size(engine.mounted().streams.at(stream.tag))


def evict(log: "Log") -> "Steps":
    """Delete the oldest block of the longest expendable history. False if there is none."""
    stream = max(log.streams.by_tag.values(), key=_evictable_bytes)
    if not _evictable_bytes(stream) or room(log) < stored_size([stream.state()]):
        return False
    first = log.locate(stream.tag, stream.deleted_to + 1)
    last, gone = stream.expendable_to, 0
    # The block that is to be emptied, and how much had gone at its end.
    emptied = enough = -1
    for index, record in log.walk(stream.tag, first, len(log.order)):
        _, _, flags, _, _, note, number, body = record
        if number > last:
            break
        if number > stream.deleted_to:
            if gone < PIECE:
                emptied = index
            elif index > emptied and not flags & CONTINUED:
                enough = gone if enough < 0 else enough
                # Up to a bearer of the writer id, if one is near.
                if not note & DISTANCE or gone > enough + PIECE:
                    last = number - 1
                    break
            gone += len(body) + (0 if flags & CONTINUED else OVERHEAD)
    if last == stream.expendable_to:
        gone = stream.expendable_bytes
    state = yield _without, log, stream, last, gone
    yield log.append([state])
    stream.counted = stream.counted[0], stream.counted[1] - gone
    log.forget_measurements()
    # The block before may have stayed only for a writer id that these events needed.
    log.hand = log.keys[log.order[max(first - 1, 0)]]
    return True


def _evictable_bytes(stream: "Stream") -> int:
    return 0 if stream.damaged else stream.expendable_bytes


def _without(log: "Log", stream: "Stream", last: int, gone: int) -> "Item":
    """The id's state once the `gone` bytes of its events up to `last` are deleted."""
    expendable = 0, 0
    if last < stream.expendable_to:
        gone = min(gone, stream.expendable_bytes)
        expendable = stream.expendable_to, stream.expendable_bytes - gone
    reach = 0
    if last < stream.highest:
        reach = DISTANCE
        for _, record in log.walk(
            stream.tag, log.locate(stream.tag, last + 1), len(log.order)
        ):
            _, _, flags, _, _, note, number, _ = record
            if number > last and not flags & CONTINUED:
                reach = max(last + 1 - (number - (note & DISTANCE)), 0)
                break
    size = stream.event_bytes - gone
    return stream.state(None, last, size, expendable=expendable, reach=reach)


def _let_go_of_writer(stream: "Stream", last: int) -> None:
    """With the id's last event goes the writer id, so the next must bear it again."""
    if last == stream.highest:
        stream.writer = None


def _note_size(stream: "Stream") -> None:
    """Retention asks about a number near this one next time."""
    stream.counted = stream.highest, stream.event_bytes


def _bytes_to(log: "Log", stream: "Stream", last: int) -> "Steps":
    """The size of the live events up to `last`, from the nearest size that is known."""
    number, size = stream.deleted_to, 0
    for known in (
        (stream.highest, stream.event_bytes),
        (stream.expendable_to, stream.expendable_bytes),
        stream.counted,
    ):
        if known[0] > stream.deleted_to and abs(known[0] - last) < abs(number - last):
            number, size = known
    size += yield _size(log, stream.tag, number + 1, last)
    size -= yield _size(log, stream.tag, last + 1, number)
    return min(max(size, 0), stream.event_bytes)


def _size(log: "Log", tag: int, first: int, last: int) -> "Steps":
    size = 0
    if first <= last:
        for _, record in log.walk(tag, log.locate(tag, first), len(log.order)):
            _, _, flags, _, _, _, number, body = record
            if first <= number <= last:
                size += len(body) + (0 if flags & CONTINUED else OVERHEAD)
            if number > last:
                break
            if number % 256 == 0:
                yield
    return size
