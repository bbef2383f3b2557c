"""Goes through all locks, and deletes those that nobody will release."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.nats.lock import NatsPlacementLock
    from perdure.nats.provider import Steps

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_RETRY_MS = const(1000)


def clear_up(lock: "NatsPlacementLock") -> "Steps":
    roster, lease, sequence = lock._roster, lock._lease, 0
    lock._clearings = 1
    while lock._clearings and roster.running:
        try:
            entry = yield from lock._locks.next(lock._prefix + ">", sequence + 1)
            if entry is None:
                # Once more, if another lease has ended meanwhile.
                lock._clearings, sequence = int(lock._clearings > 1), 0
                continue
            claim = entry[1]
            if claim.startswith(lease.beat):
                is_used = entry[2][len(lock._prefix) :] in lock._held
            else:
                is_used = any(
                    [claim.startswith(p.beat) for p in roster.peers.values()]
                ) or (yield from lock._holder(claim))
            if not is_used:
                yield from lock._locks.remove(entry[0])
            sequence = entry[0]
        except Exception as error:
            roster.note(error)
            yield roster.pause(_RETRY_MS)
