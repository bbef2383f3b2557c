"""What happens between an actor's failure and its parent's decision taking effect."""

from perdure.actor.cell import FAILED, STARTING, STOPPING, SUSPENDED
from perdure.actor.messages import ActorKilled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.cell import Cell

RESUME = "resume"
RESTART = "restart"
STOP = "stop"
ESCALATE = "escalate"


class ActorInitializationError(Exception):
    """An actor failed while starting or restarting. `cause` is what it raised."""

    def __init__(self, cell: "Cell", cause: BaseException) -> None:
        super().__init__("%s could not start: %r" % (cell.path, cause))
        self.cause = cause


def default_decider(error: BaseException) -> str:
    """Stop an actor that was killed or cannot start, and restart any other."""
    hopeless = isinstance(error, (ActorInitializationError, ActorKilled))
    return STOP if hopeless else RESTART


def fail(cell: "Cell", error: BaseException, culprit: "Cell | None" = None) -> None:
    """Suspend `cell` and its descendants, and have its parent decide."""
    system = cell._system
    cell._state |= FAILED
    system._reserve = None  # If the heap is full, this is the room to recover in.
    cell._failure = error
    system._signal(_decide, cell)
    if culprit is not None:
        cell._escalated_by = culprit
        system._log(cell, "failed, for its child " + culprit.path, None)
    elif isinstance(error, ActorInitializationError):
        system._log(cell, "could not start", error.cause)
    else:
        system._log(cell, "failed", error)
    _suspend_descendants(cell)


def _suspend_descendants(cell: "Cell") -> None:
    todo = [cell]
    while todo:
        for child in (todo.pop()._children or {}).values():
            if not child._state & SUSPENDED:
                child._state |= SUSPENDED
                if child._children:  # The heap may be full, so the list stays short.
                    todo.append(child)


def release(cell: "Cell") -> None:
    """Let `cell` and its descendants run, but for those with troubles of their own."""
    todo = [cell]
    while todo:
        cell = todo.pop()
        if cell._state & (FAILED | STARTING | SUSPENDED):
            continue
        if cell._mailbox or cell._urgent:
            cell._schedule()
        for child in (cell._children or {}).values():
            child._state &= ~SUSPENDED
            if child._state & FAILED:
                cell._system._signal(_decide, child)
            todo.append(child)


def _decide(child: "Cell") -> None:
    # A suspended parent cannot decide; `release` asks it again.
    if child._state & (FAILED | STARTING | SUSPENDED | STOPPING) != FAILED:
        return
    parent: Any = child._parent
    error: Any = child._failure
    if parent._state & STOPPING:
        return
    strategy = parent._actor.supervisor_strategy
    try:
        if strategy is None:
            directive, affected = default_decider(error), [child]
        else:
            directive, affected = strategy._judge(child, error)
    except Exception as mistake:
        child._system._log(parent, "failed in its supervisor_strategy", mistake)
        fail(parent, mistake, child)
        return
    if directive == RESUME:
        strategy._resume(child)
    elif directive == ESCALATE:
        fail(parent, error, child)
    else:
        for cell in affected:
            if directive == RESTART:
                restart(cell, error)
            else:
                cell._system.stop(cell)


def forgive(cell: "Cell") -> None:
    if cell._state & FAILED:
        cell._state &= ~FAILED
        cell._failure = None
        if cell._escalated_by:
            cell._escalated_by = None


def restart(cell: "Cell", error: BaseException) -> None:
    if not cell._state & (STARTING | STOPPING):
        cell._state |= STARTING
        _suspend_descendants(cell)
        cell._system._signal(lambda cell: _retire(cell, error), cell)


def _retire(cell: "Cell", error: BaseException) -> None:
    from perdure.actor import lifecycle

    def replace(cell: "Cell") -> None:
        if cell._state & STOPPING:
            return
        survivors = lifecycle.children_of(cell)
        forgive(cell)
        lifecycle.start(cell, error)
        if cell._actor is not None:
            for child in survivors:
                restart(child, error)

    if cell._state & STOPPING:
        return
    orphaned = cell._actor is None
    try:
        orphaned |= lifecycle.run_hook(cell, "pre_restart", error) is MemoryError
    finally:
        lifecycle.end_incarnation(cell)
        for child in lifecycle.children_of(cell) if orphaned else ():
            if cell._watching:
                from perdure.actor.watch import unwatch

                unwatch(cell, child)
            lifecycle.stop(child)
        lifecycle.once_children_stopped(cell, replace)
