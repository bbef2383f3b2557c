"""Holds a burst of messages, in order, until remoting's buffer has room for them."""

from perdure.actor.cell import Queue
from perdure.cluster.config import HEAP_KIB
from perdure.cluster.protocol import ENDPOINT, Request, body_of, can_run, to_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.protocol import Message

_RETRY_MS = 20


class Backlog:
    # The bytes left for payloads: a sixteenth of the heap, or at least one largest
    # payload.
    room = max(64 * HEAP_KIB, 4608)
    size = 0

    def __init__(self, core: "ClusterCore") -> None:
        self._core = core
        # By address: each message's deadline, the message, and the payload counted in
        # `room`.
        self.queues: dict[str, list[tuple[int, Message, bytes | str]]] = {}
        # How many messages share each payload, by its `id()`. A topic sends one to many
        # nodes.
        self._holders: dict[int, int] = {}

    def add(self, address: str, message: "Message", left_ms: int) -> None:
        """Queue the message for up to `left_ms`, or drop it if there is no room."""
        core, max_requests = self._core, self._core.config.max_requests
        payload = body_of(message)
        if type(message) is Request and message.origin == core.token:
            payload = b""  # The pending request holds it anyway.
        holders = self._holders.get(id(payload), 0)
        cost = 0 if holders else len(payload)
        # There is room for this node's requests, and for as many replies to others.
        is_full = cost > self.room or self.size >= 2 * max_requests
        # Half of each limit is kept for the peers that answer.
        if payload and core.remote.is_silent(address):
            is_full = self.room - cost < Backlog.room // 2 or self.size >= max_requests
        if is_full:
            why = "%d are waiting, with %d bytes to spare" % (self.size, self.room)
            core.warn("dropped a message for %r: %s" % (address, why))
            if can_run(message):
                core.on_unsent(message)
            return
        if address not in self.queues:
            self.queues[address] = Queue()
            core.system.scheduler.after(_RETRY_MS, self._flush, address)
        deadline_ms = core.system.toolbox.now_ms() + left_ms
        self._holders[id(payload)] = holders + 1
        # Last, so that a message is not queued if this raises.
        self.queues[address].append((deadline_ms, message, payload))
        self.room -= cost
        self.size += 1

    def withdraw(self, address: str, is_it: "Callable[[Any], object]") -> bool:
        """Remove the first message for which `is_it` is true. False if there is none."""
        for at, (_, message, _) in enumerate(self.queues.get(address, ())):
            if is_it(message):
                self._remove(address, at)
                return True
        return False

    def _remove(self, address: str, at: int) -> None:
        _, _, payload = self.queues[address][at]
        del self.queues[address][at]
        self.size -= 1
        self._holders[id(payload)] -= 1
        if not self._holders[id(payload)]:
            del self._holders[id(payload)]
            self.room += len(payload)

    def _flush(self, address: str) -> None:
        core, queue = self._core, self.queues[address]
        now_ms = core.system.toolbox.now_ms()
        while queue:
            deadline_ms, message, _ = queue[0]
            if now_ms < deadline_ms and not core.system.is_finished:
                if core.remote.is_silent(address):
                    break
                try:
                    core.remote.send(address, ENDPOINT, to_wire(message))
                except Exception as error:
                    if not core.is_final(address, error):
                        break
            elif can_run(message):
                core.on_unsent(message)
            self._remove(address, 0)
        if queue:
            core.system.scheduler.after(_RETRY_MS, self._flush, address)
            return
        del self.queues[address]
        if not self.queues:
            # On MicroPython, only `clear` shrinks a dict that a burst has grown.
            self.queues.clear()
            self._holders.clear()
