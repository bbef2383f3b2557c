"""Holds a burst of messages, in order, until remoting's buffer has room for them."""

from perdure.actor.cell import Queue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore

_RETRY_MS = 20


class Backlog:
    def __init__(self, core: "ClusterCore") -> None:
        self._core = core
        self.queues: dict[str, list[tuple[int, Any]]] = {}
        self.size = 0

    def add(self, address: str, message: "list[Any]", left_ms: int) -> None:
        core = self._core
        # Room for this node's own requests, and for as many replies to others.
        if self.size >= 2 * core.config.max_requests:
            core.warn("dropped a message for %r: %d are waiting" % (address, self.size))
            return
        if address not in self.queues:
            self.queues[address] = Queue()
            core.after(_RETRY_MS, self._flush, address)
        self.queues[address].append((core.system.toolbox.now_ms() + left_ms, message))
        self.size += 1

    def _flush(self, address: str) -> None:
        core, queue = self._core, self.queues[address]
        now_ms = core.system.toolbox.now_ms()
        while queue:
            deadline_ms, message = queue[0]
            if now_ms < deadline_ms and not core.system._finished:
                try:
                    core.remote._send(address, "cluster", message)
                except Exception as error:
                    if getattr(error, "transient", False):
                        core.after(_RETRY_MS, self._flush, address)
                        return
                    core.warn("cannot send to %r: %s" % (address, error))
            del queue[0]
            self.size -= 1
        del self.queues[address]
