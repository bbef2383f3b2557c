"""How a parent decides what becomes of a child that failed."""

from perdure.actor.cell import ENDING
from perdure.actor.lifecycle import children_of
from perdure.actor.ref import check_ms
from perdure.actor.supervision import (
    ESCALATE,
    RESTART,
    RESUME,
    STOP,
    default_decider,
    forgive,
    release,
    restart,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.cell import Cell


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

    def _judge(self, child: "Cell", error: BaseException) -> "tuple[str, list[Cell]]":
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
            child._system._log(child, "failed too often, and is stopped", None)
            directive = STOP
        return directive, affected

    def _resume(self, cell: "Cell") -> None:
        # The failure may have been escalated from far below; all on its way resume.
        failed: Any = cell
        while failed is not None:
            culprit = failed._escalated_by
            if failed._actor is None or failed._state & ENDING:
                restart(failed, failed._failure)  # It never started.
                break
            forgive(failed)
            failed = culprit
        release(cell)

    def _count(self, cell: "Cell") -> bool:
        """Count a restart, and tell whether it is allowed."""
        if self._max_restarts is None:
            return True
        now_ms = cell._system.toolbox.now_ms()
        opened_ms, count = cell._restart_window or (now_ms, 0)
        if self._within_ms is not None and now_ms - opened_ms > self._within_ms:
            opened_ms, count = now_ms, 0
        cell._restart_window = opened_ms, count + 1
        return count < self._max_restarts


class AllForOne(OneForOne):
    """Restarts or stops all the children when one fails."""

    def _affected(self, child: "Cell") -> "list[Cell]":
        return children_of(child._parent) if child._parent else []
