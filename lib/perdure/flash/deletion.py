"""Deletes an id's oldest events, and counts the bytes that frees. Loaded on need."""

from perdure.flash.layout import CONTINUED, OVERHEAD
from perdure.flash.room import DELETION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.engine import Engine
    from perdure.flash.layout import Steps
    from perdure.flash.log import Log


def delete(log: "Log", engine: "Engine", name: str, last: int) -> "Steps":
    stream = log.streams.find(name)
    last = min(last, stream.highest)
    if last <= stream.deleted_to:
        return
    # What goes is counted from the nearest number up to which the size is known.
    highest = stream.highest
    known = (highest, stream.event_bytes), (stream.deleted_to, 0), stream.counted
    number, gone = min(known, key=lambda pair: abs(pair[0] - last))
    gone += yield _size(log, stream.tag, number + 1, last)
    gone -= yield _size(log, stream.tag, last + 1, number)
    size = max(stream.event_bytes - gone, 0)
    if last == stream.highest:
        stream.writer = None
    state = stream.state(deleted_to=last, event_bytes=size)
    yield engine.write(log, stream, [state], DELETION)
    log = engine.mounted()
    log.forget_measurements()
    # Retention deletes up to about here next time. If nothing is left, `deleted_to`
    # is nearer to any later number than the pair that stays.
    if last < highest:
        log.streams.at(stream.tag).counted = highest, size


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
