"""An app's coroutine as an asyncio task that always ends, and never fails."""

import asyncio

from perdure._io import MICROPYTHON
from perdure.future import Future, keepable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_asyncio: "Any" = asyncio

CancelledError: "type[BaseException]" = _asyncio.CancelledError
TimedOut: "type[Exception]" = _asyncio.TimeoutError


def as_coroutine(given: "Any") -> "Any":
    """`given` as something that a task can run, or a TypeError that says what it is."""
    if MICROPYTHON and type(given) is _asyncio.core.SingletonGenerator:
        # `asyncio.sleep` returns one shared object, which the next sleep needs back.
        core, due, given.state = _asyncio.core, given.state, None
        return _sleep_ms(core.ticks_diff(due, core.ticks()))
    if hasattr(given, "throw") and (MICROPYTHON or hasattr(given, "__await__")):
        return given
    hint = "call an `async def` function, and pass what that returns"
    if isinstance(given, Future):
        hint = "use system.pipe for a future"
    kind = "a function" if callable(given) else type(given).__name__
    raise TypeError("run_async takes a coroutine, not %s: %s" % (kind, hint))


async def _sleep_ms(ms: int) -> None:
    await _asyncio.sleep_ms(ms)


class Job:
    """What the task runs in place of the coroutine. Once `ended` is complete, `value` or
    `error` has the outcome.

    It is no `async def`, since that could not let go of a coroutine that refuses to end,
    and would not run at all if its task were cancelled before the first turn.
    """

    def __init__(self, system: "Any", coroutine: "Any") -> None:
        self._system = system
        self._coroutine = coroutine
        # All set now, so that ending needs no heap.
        self.task: Any = None
        self.value: object = None
        self.error: BaseException | None = None
        self.ended: Future[None] = Future()

    def throw(self, error: "Any") -> object:
        """Give the coroutine a turn. asyncio sends only None, so this is also `send`."""
        system = self._system
        was_running = system.is_running
        try:
            # As in a handler, a shutdown or a deep sleep must not run the system itself.
            system.is_running = True
            if self._coroutine is not None:
                if error is None:
                    return self._coroutine.send(None)
                return self._coroutine.throw(error)
        except StopIteration as stop:
            self.value = stop.value
        except BaseException as raised:
            self.error = keepable(raised)
        finally:
            system.is_running = was_running
        self._coroutine = None
        self.ended.set_result(None)
        raise StopIteration

    send = throw

    def cancel(self) -> None:
        """Have `CancelledError` raised where the coroutine waits."""
        if self.task is not None:
            self.task.cancel()

    def close(self) -> None:
        """End the coroutine now. Its `finally` blocks run up to their next `await`."""
        try:
            if self._coroutine is not None:
                self._coroutine.close()
        except (Exception, CancelledError) as raised:
            self.error = keepable(raised)
        finally:
            self._coroutine = None
            self.ended.set_result(None)

    def __await__(self) -> "Any":
        """CPython's asyncio knows a coroutine by this method, and never calls it."""
        raise NotImplementedError
