"""Death watch."""

from perdure.actor.cell import DEAD, Cell
from perdure.actor.messages import Control

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.ref import ActorRef


class Terminated:
    """A watched actor has stopped."""

    def __init__(self, ref: "ActorRef") -> None:
        self.ref = ref


def watch(watcher: Cell, target: "Any") -> None:
    if not isinstance(target, Cell) and not hasattr(target, "_watched"):
        raise TypeError("%s can watch an actor's ref, not %r" % (watcher.path, target))
    watching = watcher._watching = watcher._watching or {}
    if target in watching or target is watcher:
        return
    watching[target] = None
    try:
        if not isinstance(target, Cell):  # It is in another system.
            target._watched(watcher, True)
        elif target._state & DEAD:
            _tell_of_death(watcher, target)
        else:
            target._watchers = target._watchers or []
            target._watchers.append(watcher)
    except MemoryError:
        del watching[target]
        raise


def unwatch(watcher: Cell, target: "Any") -> None:
    if watcher._watching and target in watcher._watching:
        del watcher._watching[target]
        if not isinstance(target, Cell):
            target._watched(watcher, False)
        elif target._watchers and watcher in target._watchers:
            target._watchers.remove(watcher)


def announce_death(cell: Cell) -> None:
    """Safe to repeat."""
    if cell._watching:
        for target in list(cell._watching):
            unwatch(cell, target)
    while cell._watchers:
        _tell_of_death(cell._watchers[0], cell)
        del cell._watchers[0]


def _tell_of_death(watcher: Cell, target: Cell) -> None:
    watcher._post(Control(_report, target), target)


def _report(watcher: Cell, target: Cell) -> None:
    # Checked on arrival, so that `unwatch` also stops a report that is queued.
    if watcher._watching and target in watcher._watching:
        try:
            terminated = Terminated(target)
        except MemoryError:
            return watcher._put_back(watcher._system._message)
        del watcher._watching[target]
        watcher._deliver(terminated)
