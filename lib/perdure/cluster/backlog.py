"""Holds a burst of messages, in order, until remoting's buffer has room for them."""

from perdure.actor.cell import Queue
from perdure.cluster import _HEAP_KIB
from perdure.cluster.placement import DELIVERY, REQUEST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.cluster.core import ClusterCore

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_RETRY_MS = const(20)


class Backlog:
    # The bytes left for payloads: a sixteenth of the heap, and one of any size.
    room = max(64 * _HEAP_KIB, 4608)
    size = 0

    def __init__(self, core: "ClusterCore") -> None:
        self._core = core
        # By address: each message's deadline, itself, and the payload that it pays for.
        self.queues: dict[str, list[tuple[int, Any, bytes]]] = {}
        # How many hold each payload, by its id. A topic sends one to many nodes.
        self._holders: dict[int, int] = {}

    def add(self, address: str, message: "list[Any]", left_ms: int) -> None:
        core = self._core
        payload = message[3 if message[0] == DELIVERY else -1]
        if message[0] == REQUEST:
            # This node's own requests keep their payloads anyway.
            payload = b"" if message[1] == core.token else message[5]
        holders = self._holders.get(id(payload), 0)
        cost = 0 if holders else len(payload)
        # The count has room for those, and for as many replies to others.
        is_full = cost > self.room or self.size >= 2 * core.config.max_requests
        # Half of each is kept for the peers that answer.
        if payload and self._is_silent(address):
            is_full = (
                self.room - cost < Backlog.room // 2
                or self.size >= core.config.max_requests
            )
        if is_full:
            why = "%d are waiting, with %d bytes to spare" % (self.size, self.room)
            core.warn("dropped a message for %r: %s" % (address, why))
            if message[0] == REQUEST and message[5]:
                core.on_unsent(message)
            return
        if address not in self.queues:
            self.queues[address] = Queue()
            core.after(_RETRY_MS, self._flush, address)
        deadline_ms = core.system.toolbox.now_ms() + left_ms
        self._holders[id(payload)] = holders + 1
        # Last, so that a message is not queued if this raises.
        self.queues[address].append((deadline_ms, message, payload))
        self.room -= cost
        self.size += 1

    def withdraw(self, address: str, is_it: "Callable[[Any], object]") -> bool:
        """Remove the first message for which `is_it` is true. False if there is none."""
        for at, entry in enumerate(self.queues.get(address, ())):
            if is_it(entry[1]):
                self._remove(address, at)
                return True
        return False

    def _remove(self, address: str, at: int) -> None:
        payload = self.queues[address][at][2]
        del self.queues[address][at]
        self.size -= 1
        self._holders[id(payload)] -= 1
        if not self._holders[id(payload)]:
            del self._holders[id(payload)]
            self.room += len(payload)

    def _is_silent(self, address: str) -> bool:
        """True if remoting holds messages for a peer that has yet to answer."""
        link = self._core.remote._links.get(address)
        return bool(link and link.queued and (link.tries > 1 or not link.theirs))

    def _flush(self, address: str) -> None:
        core, queue = self._core, self.queues[address]
        now_ms = core.system.toolbox.now_ms()
        while queue:
            deadline_ms, message, _ = queue[0]
            if now_ms < deadline_ms and not core.system.is_finished:
                if self._is_silent(address):
                    break
                try:
                    core.remote._send(address, "cluster", message)
                except Exception as error:
                    if getattr(error, "transient", type(error) is MemoryError):
                        break
                    core.warn("cannot send to %r: %s" % (address, error))
            elif message[0] == REQUEST and message[5]:
                core.on_unsent(message)
            self._remove(address, 0)
        if queue:
            core.after(_RETRY_MS, self._flush, address)
            return
        del self.queues[address]
        if not self.queues:
            core.backlog = None  # MicroPython would never shrink its tables.
