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
    watching = watcher._watching = watcher._watching or set()
    if target in watching or target is watcher:
        return
    watching.add(target)
    if not isinstance(target, Cell):  # It is in another system.
        target._watched(watcher, True)
    elif target._state & DEAD:
        watcher._post(Control(_report, target), target)
    else:
        target._watchers = target._watchers or []
        target._watchers.append(watcher)


def unwatch(watcher: Cell, target: "Any") -> None:
    if watcher._watching and target in watcher._watching:
        watcher._watching.remove(target)
        if not isinstance(target, Cell):
            target._watched(watcher, False)
        elif target._watchers:
            target._watchers.remove(watcher)


def announce_death(cell: Cell) -> None:
    for target in list(cell._watching or ()):
        unwatch(cell, target)
    watchers, cell._watchers = cell._watchers, None
    for watcher in watchers or ():
        watcher._post(Control(_report, cell), cell)


def _report(watcher: Cell, target: Cell) -> None:
    # Checked on arrival, so that `unwatch` also stops a report that is queued.
    if watcher._watching and target in watcher._watching:
        watcher._watching.remove(target)
        watcher._deliver(Terminated(target))
