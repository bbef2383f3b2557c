"""Death watch across a link."""

from perdure.actor.cell import Cell
from perdure.remote.contracts import RemoteError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.remote.link import Link
    from perdure.remote.refs import RemoteRef

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_WATCH = const(2)
_UNWATCH = const(3)
_TERMINATED = const(4)


def watch(ref: "RemoteRef", watcher: Cell) -> None:
    try:
        link = ref._remote._link(ref._address)
    except RemoteError:
        watcher.watched_stopped(ref)
        return
    watches = watches_of(link)
    entry: list[Any] = [watcher, ref, None]
    watches.ours.append(entry)
    if watches.send(_WATCH, ref._key):
        entry[2] = link.queue[-1]


def unwatch(ref: "RemoteRef", watcher: Cell) -> None:
    for link in list(ref._remote._links.values()):
        watches = link.watches
        if watches:
            watchers = [entry[0] for entry in watches.ours if entry[1] == ref]
            watches.ours = [
                x for x in watches.ours if x[0] is not watcher or x[1] != ref
            ]
            if watchers == [watcher]:
                watches.send(_UNWATCH, ref._key)


def watches_of(link: "Link") -> "Watches":
    link.watches = link.watches or Watches(link)
    return link.watches


class Watches:
    def __init__(self, link: "Link") -> None:
        self._link = link
        # A watcher here, the ref that it watches, and the batch that says so.
        self.ours: list[list[Any]] = []
        # The actors here that the peer watches: one entry at most for each key.
        self.theirs: dict[bytes, Cell] = {}

    def send(self, kind: int, key: bytes) -> bool:
        link = self._link
        # These may use the room kept for incoming batches. If even that is gone the
        # link ends, which tells the watchers too much rather than nothing.
        if link.enqueue(bytes((kind, len(key), 0, 0, 1)) + key + b"\xf6", True):
            return True
        link.node._drop(link.address, None, "is lost: the send buffer is full")
        return False

    def receive(self, kind: int, key: bytes, target: "Any") -> None:
        if kind == _TERMINATED:
            self._terminate([entry for entry in self.ours if entry[1]._key == key])
        elif kind == _UNWATCH:
            self._release(key)
        elif not isinstance(target, Cell) or not target.is_alive():
            self.send(_TERMINATED, key)
        elif key not in self.theirs:
            self.theirs[key] = target
            watchers: Any = target._watchers or []
            watchers.append(self)
            target._watchers = watchers

    def end(self) -> None:
        """The link has ended. Only a watch that has yet to set out lives on."""
        for key in list(self.theirs):
            self._release(key)
        waiting = [id(batch) for batch in self._link.queue]
        self._terminate([entry for entry in self.ours if id(entry[2]) not in waiting])

    def watched_stopped(self, cell: Cell) -> None:
        """Called as any watcher is, when `cell` has stopped."""
        for key in [key for key in self.theirs if self.theirs[key] is cell]:
            if self.theirs.pop(key, None):
                self.send(_TERMINATED, key)

    def _release(self, key: bytes) -> None:
        cell: Any = self.theirs.pop(key, None)
        if cell and cell._watchers:
            cell._watchers.remove(self)

    def _terminate(self, entries: "list[list[Any]]") -> None:
        for entry in entries:
            self.ours.remove(entry)
            entry[0].watched_stopped(entry[1])
