"""Deletes expendable events, of any id, when JetStream has no room for a message."""

from perdure.nats.jetstream import untoken

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.nats.jetstream import Steps
    from perdure.nats.journal import NatsJournal

# One write's worth at least, since a message goes only with all of its events.
_MIN_EVENTS = 64
_MAX_EVENTS = 1024
# A board could not hold the list of ids. Those that take most room are soonest hit.
_SAMPLES = 64


def reclaim(journal: "NatsJournal") -> "Steps[bool]":
    """Try the id of the oldest message, then those of others. True if events went."""
    stream = journal._stream
    state = (yield from stream.api("STREAM.INFO"))["state"]
    first, span = state["first_seq"], state["last_seq"] - state["first_seq"] + 1
    random = int.from_bytes(stream.client.system.toolbox.random_bytes(3), "big")
    tried = []
    for sample in range(min(_SAMPLES, state["messages"])):
        place = first + (sample * span + random % span) // min(_SAMPLES, span)
        found = yield from stream.next(stream.prefix + "*", place if sample else first)
        # A mark's subject is its id's and one more "=".
        token = found and found[2][len(stream.prefix) :].rstrip("=")
        name, found = token and untoken(token), None
        if name and name not in tried:
            tried.append(name)
            if (yield from _delete_oldest(journal, name)):
                return True
    return False


def _delete_oldest(journal: "NatsJournal", name: str) -> "Steps[bool]":
    mark = yield from journal._expendable(name)
    head = yield from journal._head(name)
    count = min(mark, head.highest) - head.deleted_to
    if count <= 0:
        return False
    count = min(count, max(_MIN_EVENTS, count // 8), _MAX_EVENTS)
    yield from journal._mark(name, None, head.deleted_to + count)
    return True
