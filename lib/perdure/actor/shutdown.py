"""The end of a system."""

from perdure.actor import lifecycle
from perdure.actor.cell import DEAD, STOPPING
from perdure.future import PENDING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.actor.system import ActorSystem

_PATIENCE_MS = 30_000
_SALVAGE_MS = 1000


def waits(system: "ActorSystem") -> "Iterator[int]":
    """How long to run next, for as long as the stores are still at work."""
    end_ms = system.toolbox.now_ms() + _PATIENCE_MS
    while not (system._finished or system._asleep or system._awaited):
        if not any(system._unfinished) or system.toolbox.now_ms() >= end_ms:
            break
        yield 10


def salvage(system: "Any") -> None:
    """End a system that Ctrl-C may have left in pieces, without relying on it.

    A lost step could make the orderly way wait, loop or raise. So that way is given a
    second, and then whatever is still open is closed.
    """
    for cell in lifecycle.children_of(system._library):
        # A store's request may have been queued, and never begun.
        lifecycle.run_hook(cell, "_perdure_resume")
    end_ms = system.toolbox.now_ms() + _SALVAGE_MS
    while not system._finished and system.toolbox.now_ms() < end_ms:
        try:
            system.run_for(10)
        except Exception as error:
            system._log(system._library, "failed to stop", error)
            break
    if system._closed.poll() is PENDING:
        wind_up(system, True)


def wind_up(system: "Any", by_force: bool = False) -> bool:
    """The next step once the app's actors are gone. False if it has to wait."""
    # Not before now, so that the stores have served what `post_stop` asked.
    if not (by_force or system._library._state & STOPPING):
        if any(system._unfinished):
            return False
        lifecycle.stop(system._library)
        return True
    if not (by_force or system._library._state & DEAD):
        return False  # Its actors are waiting for heap.
    # What is left are timeouts. Nobody should wait for those now.
    timeouts = system._scheduler.alarms[:]
    system._finished = True
    for alarm in timeouts:
        system._scheduler.cancel(alarm)
        try:
            alarm[2](alarm[3])
        except Exception as error:  # The stores must still be closed.
            system._log(system._library, "failed in a timeout", error)
    while system._closers:
        try:
            system._closers.pop()()
        except Exception as error:
            system._log(system._library, "failed in a shutdown callback", error)
    system._closed.set_result(None)
    system._wake()
    return True
