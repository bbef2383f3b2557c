"""What becomes of an actor that fails: the strategies, and what carries them out."""

import gc

from perdure.actor.cell import ENDING, FAILED, STARTING, STARVED, STOPPING, SUSPENDED
from perdure.actor.messages import ActorKilled, Signal
from perdure.actor.ref import check_ms
from perdure.future import OUT_OF_HEAP, keepable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.cell import Cell
    from perdure.actor.system import ActorSystem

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
    is_fatal = isinstance(error, (ActorInitializationError, ActorKilled))
    return STOP if is_fatal else RESTART


class OneForOne:
    """Applies `decide(error)` to the child that failed. None means `ESCALATE`.

    A child that would exceed `max_restarts` within `within_ms` is stopped instead.
    Without `within_ms`, the count is for its whole life.
    """

    def __init__(
        self,
        decide: "Callable[[Any], str | None]" = default_decider,
        max_restarts: "int | None" = None,
        within_ms: "int | None" = None,
    ) -> None:
        if not callable(decide):
            raise TypeError("decide must be a function of the error, not %r" % decide)
        if max_restarts is not None and max_restarts < 0:
            raise ValueError("max_restarts must be 0 or more, or None for no limit")
        if within_ms is not None:
            check_ms("within_ms", within_ms, 1)
            if max_restarts is None:
                raise ValueError("within_ms needs max_restarts")
        self._decide = decide
        self._max_restarts = max_restarts
        self._within_ms = within_ms

    def _affected(self, child: "Cell") -> "list[Cell]":
        return [child]

    def _directive_for(
        self, child: "Cell", error: BaseException
    ) -> "tuple[str, list[Cell]]":
        directive = self._decide(error)
        if directive is None:
            directive = ESCALATE
        elif directive not in (RESUME, RESTART, STOP, ESCALATE):
            raise TypeError(
                "decide gave %r for %s, not RESUME, RESTART, STOP or ESCALATE"
                % (directive, child.path)
            )
        affected = self._affected(child)
        if directive == RESTART and not all([self._count(cell) for cell in affected]):
            child.system.log(child, "failed too often, and is stopped")
            directive = STOP
        return directive, affected

    def _count(self, cell: "Cell") -> bool:
        """Count a restart, and tell whether it is allowed."""
        if self._max_restarts is None:
            return True
        now_ms = cell.system.toolbox.now_ms()
        opened_ms, count = cell._restart_window or (now_ms, 0)
        if self._within_ms is not None and now_ms - opened_ms > self._within_ms:
            opened_ms, count = now_ms, 0
        cell._restart_window = opened_ms, count + 1
        return count < self._max_restarts


class AllForOne(OneForOne):
    """Restarts or stops all the children when one fails."""

    def _affected(self, child: "Cell") -> "list[Cell]":
        return child.parent.children() if child.parent else []


class Supervisor:
    """Suspends a failed actor, asks its parent's strategy, and applies the directive."""

    def __init__(self, system: "ActorSystem") -> None:
        self._system = system

    def fail(
        self, cell: "Cell", error: BaseException, culprit: "Cell | None" = None
    ) -> None:
        """Suspend `cell` and its descendants, and have its parent decide."""
        system = self._system
        cell._state |= FAILED
        # If the heap is full, the restart needs the reserve.
        system.shortage.spend_reserve()
        try:
            cell.failure = error = keepable(error)
            if culprit is not None:
                cell._escalated_by = culprit
            system.call_with_retry(self._decide, cell)
            if culprit is not None:
                system.log(cell, "failed, for its child " + culprit.path)
            elif isinstance(error, ActorInitializationError):
                system.log(cell, "could not start", error.cause)
            elif not cell._state & STARVED:
                system.log(cell, "failed", error)
            elif not cell._starved_starts:
                system.log(cell, "ran out of heap, and starts again", error)
            self._suspend_descendants(cell)
        except MemoryError:
            system.shortage.note()

    def start_again(self, cell: "Cell", error: BaseException) -> bool:
        """Restart an actor that lacked heap, after a pause and without asking its parent.

        False if `MAX_ATTEMPTS` starts have failed although nothing else lacks heap.
        """
        if cell._starved_starts >= MAX_ATTEMPTS and not self._system.shortage.active:
            return False
        if not cell._state & STARVED:
            cell._state |= STARVED
            self.fail(cell, error)
        return True

    def fail_to_start(self, cell: "Cell", error: BaseException) -> None:
        """Like `fail`, for an error in starting or recovering."""
        error = keepable(error)
        if not (isinstance(error, MemoryError) and self.start_again(cell, error)):
            try:
                self.fail(cell, ActorInitializationError(cell, error))
            except MemoryError:
                cell._state |= STARVED
                self.fail(cell, error)

    def _suspend_descendants(self, cell: "Cell") -> None:
        todo = [cell]
        while todo:
            for child in (todo.pop()._children or {}).values():
                if not child._state & SUSPENDED:
                    child._state |= SUSPENDED
                    # The heap may be full, so the list is kept short.
                    if child._children:
                        todo.append(child)

    def release(self, cell: "Cell") -> None:
        """Let `cell` and its descendants run, except those that have failed themselves."""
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
                        self._system.call_with_retry(self._decide, child)
                    todo.append(child)
        except MemoryError:
            self._system.shortage.note()

    def _decide(self, child: "Cell") -> None:
        # A suspended parent cannot decide; `release` asks it again.
        if child._state & (FAILED | STARTING | SUSPENDED | STOPPING) != FAILED:
            return
        parent: Any = child.parent
        if parent._state & (FAILED | STARTING | STOPPING):
            return
        error = child.failure = child.failure or OUT_OF_HEAP
        if child._state & STARVED:
            return self.restart(child, error)
        strategy = parent.actor.supervisor_strategy
        try:
            if strategy is None:
                directive, affected = default_decider(error), [child]
            else:
                directive, affected = strategy._directive_for(child, error)
        except MemoryError:
            raise
        except Exception as decider_error:
            self._system.log(parent, "failed in its supervisor_strategy", decider_error)
            self.fail(parent, decider_error, child)
            return
        if directive == RESUME:
            self._resume(child)
        elif directive == ESCALATE:
            self.fail(parent, error, child)
        elif directive == RESTART:
            self._restart_all(affected, error)
        else:
            for cell in affected:
                self._system.stop(cell)

    def _resume(self, cell: "Cell") -> None:
        # The failure may have been escalated from far below; each actor on the way resumes.
        failed: Any = cell
        while failed is not None:
            culprit = failed._escalated_by
            if failed.actor is None or failed._state & ENDING:
                self.restart(failed, failed.failure)  # It never started.
                break
            self._clear_failure(failed)
            failed = culprit
        self.release(cell)

    def _clear_failure(self, cell: "Cell") -> None:
        if cell._state & FAILED:
            cell._state &= ~(FAILED | STARVED)
            if cell.failure is not None:
                cell.failure = None
            if cell._escalated_by:
                cell._escalated_by = None

    def restart(self, cell: "Cell", error: BaseException) -> None:
        self._restart_all([cell], error)

    def _restart_all(self, cells: "list[Cell]", error: BaseException) -> None:
        """Restart all of these or, if the heap runs out, none."""
        cells = [cell for cell in cells if not cell._state & (STARTING | STOPPING)]
        if not cells:
            return
        signals = [
            Signal(_Restart.retire, _Restart(cell, error), True) for cell in cells
        ]
        for cell in cells:
            self._suspend_descendants(cell)
        self._system._signals.extend(signals)
        for cell in cells:
            cell._state |= STARTING


class _Restart:
    """The steps of one restart, and what they must remember if they are repeated."""

    def __init__(self, cell: "Cell", error: BaseException) -> None:
        self._cell = cell
        self._error = error
        self._retired = self._started = self._stops_children = False
        self._is_first_start = False
        self._survivors: list[Cell] = []

    def retire(self) -> None:
        """End the old instance, and go on once the children that it stopped have gone."""
        cell = self._cell
        if cell._state & STOPPING:
            return
        try:
            if not self._retired:
                self._retired = True
                self._stops_children = cell.actor is None or bool(cell._state & ENDING)
                if self._stops_children:
                    self._is_first_start = bool(cell._state & STARVED)
                else:
                    cell._state |= ENDING
                    failure = cell.run_hook("pre_restart", self._error)
                    self._stops_children = failure is MemoryError
        finally:
            cell._end_incarnation()
            for child in cell.children() if self._stops_children else ():
                cell.unwatch(child)
                child.stop()
            step = self._pause if cell._state & STARVED else self._replace
            cell._once_children_stopped(step)

    def _pause(self, cell: "Cell") -> None:
        # Setting the attribute now means that the last line cannot run out of heap.
        attempts = cell._starved_starts = cell._starved_starts
        pause_ms = FIRST_PAUSE_MS << min(attempts, MAX_ATTEMPTS - 1)
        # The last attempt is not counted while something else keeps the heap full.
        counts = attempts < MAX_ATTEMPTS - 1 or not _heap_is_full()
        cell.system.scheduler.after(pause_ms, self._replace, cell)
        cell._starved_starts = attempts + counts

    def _replace(self, cell: "Cell") -> None:
        """Start the new instance, and restart the children that are left."""
        if cell._state & STOPPING:
            return
        if not self._started:
            self._survivors = cell.children()
            self._started = True
            cell.system.supervisor._clear_failure(cell)
            cell._start(None if self._is_first_start else self._error)
        if cell.actor is not None:
            cell.system.supervisor._restart_all(self._survivors, self._error)


def _heap_is_full() -> bool:
    gc.collect()
    return hasattr(gc, "mem_free") and gc.mem_free() < _FULL_BELOW_BYTES
