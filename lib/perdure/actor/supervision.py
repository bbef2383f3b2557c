"""What happens between an actor's failure and its parent's decision taking effect."""

import gc

from perdure.actor.cell import ENDING, FAILED, STARTING, STARVED, STOPPING, SUSPENDED
from perdure.actor.messages import ActorKilled
from perdure.actor.watch import unwatch
from perdure.future import OUT_OF_HEAP, keepable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.cell import Cell

RESUME = "resume"
RESTART = "restart"
STOP = "stop"
ESCALATE = "escalate"

# What runs out of heap is tried this often, after pauses that double: 20 s in all.
MAX_ATTEMPTS = 11
FIRST_PAUSE_MS = 10
_FULL_BELOW_BYTES = 8192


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
    system._spend_reserve()  # If the heap is full, this is the room to recover in.
    try:
        cell._failure = error = keepable(error)
        if culprit is not None:
            cell._escalated_by = culprit
        system._insist(_decide, cell)
        if culprit is not None:
            system._log(cell, "failed, for its child " + culprit.path, None)
        elif isinstance(error, ActorInitializationError):
            system._log(cell, "could not start", error.cause)
        elif not cell._state & STARVED:
            system._log(cell, "failed", error)
        elif not cell._starved_starts:
            system._log(cell, "ran out of heap, and starts again", error)
        _suspend_descendants(cell)
    except MemoryError:
        system._shortage.note()


def start_again(cell: "Cell", error: BaseException) -> bool:
    """Restart an actor that lacked heap, after a pause and without asking its parent.

    False if it has not got going in `MAX_ATTEMPTS`, and nothing else lacks heap.
    """
    if cell._starved_starts >= MAX_ATTEMPTS and not cell._system._shortage.active:
        return False
    if not cell._state & STARVED:
        cell._state |= STARVED
        fail(cell, error)
    return True


def _heap_is_full() -> bool:
    gc.collect()
    return hasattr(gc, "mem_free") and gc.mem_free() < _FULL_BELOW_BYTES


def fail_to_start(cell: "Cell", error: BaseException) -> None:
    error = keepable(error)
    if not (isinstance(error, MemoryError) and start_again(cell, error)):
        try:
            fail(cell, ActorInitializationError(cell, error))
        except MemoryError:
            cell._state |= STARVED
            fail(cell, error)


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
    try:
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
                    cell._system._insist(_decide, child)
                todo.append(child)
    except MemoryError:
        cell._system._shortage.note()


def _decide(child: "Cell") -> None:
    # A suspended parent cannot decide; `release` asks it again.
    if child._state & (FAILED | STARTING | SUSPENDED | STOPPING) != FAILED:
        return
    parent: Any = child._parent
    if parent._state & (FAILED | STARTING | STOPPING):
        return
    error = child._failure = child._failure or OUT_OF_HEAP
    if child._state & STARVED:
        return restart(child, error)
    strategy = parent._actor.supervisor_strategy
    try:
        if strategy is None:
            directive, affected = default_decider(error), [child]
        else:
            directive, affected = strategy._judge(child, error)
    except MemoryError:
        raise
    except Exception as mistake:
        child._system._log(parent, "failed in its supervisor_strategy", mistake)
        fail(parent, mistake, child)
        return
    if directive == RESUME:
        strategy._resume(child)
    elif directive == ESCALATE:
        fail(parent, error, child)
    elif directive == RESTART:
        restart_all(affected, error)
    else:
        for cell in affected:
            cell._system.stop(cell)


def forgive(cell: "Cell") -> None:
    if cell._state & FAILED:
        cell._state &= ~(FAILED | STARVED)
        if cell._failure is not None:
            cell._failure = None
        if cell._escalated_by:
            cell._escalated_by = None


def restart(cell: "Cell", error: BaseException) -> None:
    restart_all([cell], error)


def restart_all(cells: "list[Cell]", error: BaseException) -> None:
    """Restart all of these, or for want of heap none."""
    cells = [cell for cell in cells if not cell._state & (STARTING | STOPPING)]
    if not cells:
        return
    system = cells[0]._system
    signals = [(_Restart(error).retire, cell) for cell in cells]
    for cell in cells:
        _suspend_descendants(cell)
    system._signals.extend(signals)
    for cell in cells:
        cell._state |= STARTING


class _Restart:
    """The steps of one restart, and what they must remember if they are repeated."""

    def __init__(self, error: BaseException) -> None:
        self._error = error
        self._retired = self._started = self._orphaned = False
        self._is_first_start = False
        self._survivors: list[Cell] = []

    def retire(self, cell: "Cell") -> None:
        from perdure.actor import lifecycle

        if cell._state & STOPPING:
            return
        try:
            if not self._retired:
                self._retired = True
                self._orphaned = cell._actor is None or bool(cell._state & ENDING)
                if self._orphaned:
                    self._is_first_start = bool(cell._state & STARVED)
                else:
                    cell._state |= ENDING
                    failure = lifecycle.run_hook(cell, "pre_restart", self._error)
                    self._orphaned = failure is MemoryError
        finally:
            lifecycle.end_incarnation(cell)
            for child in lifecycle.children_of(cell) if self._orphaned else ():
                unwatch(cell, child)
                lifecycle.stop(child)
            step = self._pause if cell._state & STARVED else self._replace
            lifecycle.once_children_stopped(cell, step)

    def _pause(self, cell: "Cell") -> None:
        attempts = cell._starved_starts = cell._starved_starts  # Takes its heap now.
        pause_ms = FIRST_PAUSE_MS << min(attempts, MAX_ATTEMPTS - 1)
        # The last attempt is kept for a heap that is not full even without this actor.
        counts = attempts < MAX_ATTEMPTS - 1 or not _heap_is_full()
        cell._system._scheduler.after(pause_ms, self._replace, cell)
        cell._starved_starts = attempts + counts

    def _replace(self, cell: "Cell") -> None:
        from perdure.actor import lifecycle

        if cell._state & STOPPING:
            return
        if not self._started:
            self._survivors = lifecycle.children_of(cell)
            self._started = True
            forgive(cell)
            lifecycle.start(cell, None if self._is_first_start else self._error)
        if cell._actor is not None:
            restart_all(self._survivors, self._error)
