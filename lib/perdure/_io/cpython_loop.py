"""Runs an event loop of CPython's a turn at a time, for a system that does the sleeping.

`Loop` has the methods of the class in micropython_loop.py, which describes them.
"""

import asyncio

from perdure._io import MICROPYTHON, READ, WRITE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure._io.job import Job

# How many turns the tasks that coroutines have left behind get at a shutdown.
_LAST_TURNS = 100

# Each set of type stubs knows only one interpreter's modules.
_asyncio: "Any" = asyncio
_Selector: "Any" = object
_EventLoop: "Any" = object
if not MICROPYTHON:
    import selectors  # type: ignore[import-not-found,unused-ignore]
    import weakref  # type: ignore[import-not-found,unused-ignore]

    _selectors: "Any" = selectors
    _weakref: "Any" = weakref
    _Selector = _selectors.DefaultSelector
    _EventLoop = _asyncio.SelectorEventLoop


class _Peeker(_Selector):  # type: ignore[misc]
    """Notes how long its loop would have waited, and stops the loop instead."""

    wait_ms: "int | None" = None
    has_events = False

    def select(self, timeout: "float | None" = None) -> "Any":
        _asyncio.get_running_loop().stop()
        events = super().select(0)
        self.wait_ms = None if timeout is None else round(timeout * 1000)
        self.has_events = bool(events)
        return events


class _SteppedLoop(_EventLoop):  # type: ignore[misc]
    """Keeps the system's time, in whole milliseconds."""

    def __init__(self, system: "Any") -> None:
        self._system = system
        self.peeker = _Peeker()
        super().__init__(self.peeker)
        self._clock_resolution = 0.0001  # On Windows, timers would ring 15 ms early.

    def time(self) -> float:
        now_ms: int = self._system.toolbox.now_ms()
        return now_ms / 1000

    def call_at(self, when: float, *rest: object, **options: object) -> "Any":
        return super().call_at(round(when, 3), *rest, **options)

    def call_soon(self, *call: object, **options: object) -> "Any":
        if self._system.is_asleep:  # A task of another loop has woken one of this.
            self._system.notify()
        return super().call_soon(*call, **options)

    def call_exception_handler(self, context: "dict[str, Any]") -> None:
        # A system may be dropped with no shutdown, as in a simulated power cut.
        if "exception" in context or "task" not in context:
            super().call_exception_handler(context)

    def __del__(self) -> None:
        self.close()


class _Descriptor(int):
    def fileno(self) -> int:
        return int(self)


class Loop:
    """A job runs on the app's loop if the system does, and otherwise on this one's own,
    which goes on having turns if the system later becomes a task."""

    def __init__(self, system: "Any") -> None:
        self._system = system
        self._own: Any = None

    def start(self, job: "Job", is_hosted: bool) -> None:
        loop = _asyncio._get_running_loop() if is_hosted else None
        if loop is None:
            loop = self._own = self._own or _SteppedLoop(self._system)
        job.task = _asyncio.Task(job, loop=loop)
        # If the program ends before the first turn, the coroutine is "never awaited".
        loop.call_soon(_weakref.finalize(self, job.close).detach)

    def turn(self, is_hosted: bool) -> bool:
        loop = self._own
        if loop is None:
            return False
        began = loop.time()
        _call_with_running_loop(None, loop.run_forever)
        # If the clock moved, a timer may have come due after the loop had looked.
        return loop.peeker.has_events or loop.peeker.wait_ms == 0 or loop.time() > began  # type: ignore[no-any-return]

    def wait_ms(self, is_hosted: bool) -> "int | None":
        return self._own.peeker.wait_ms if self._own else None

    def streams(self, is_hosted: bool) -> "dict[int, tuple[object, int]]":
        found: dict[int, tuple[object, int]] = {}
        for key in self._own.peeker.get_map().values() if self._own else ():
            reads = READ if key.events & _selectors.EVENT_READ else 0
            writes = WRITE if key.events & _selectors.EVENT_WRITE else 0
            found[key.fd] = _Descriptor(key.fd), reads | writes
        return found

    def end(self, job: "Job") -> None:
        # With no loop, each `await` would raise, and a loop that catches all would spin.
        _call_with_running_loop(job.task and job.task.get_loop(), job.close)
        job.cancel()

    def run_nested(self, coroutine: "Any") -> None:
        """CPython's loop cannot be entered again, so the caller has to return to it."""
        coroutine.close()

    def close(self) -> None:
        if self._own is None:
            return
        for task in _asyncio.all_tasks(self._own):
            task.cancel()
        for _ in range(_LAST_TURNS):
            if not self.turn(False):
                break
        self._own.close()
        self._own = None


new_loop = Loop


def _call_with_running_loop(loop: "Any", call: "Callable[[], object]") -> None:
    """Set aside the loop and the task that are running, if any, for the call."""
    outer = _asyncio._get_running_loop()
    task = outer and _asyncio.current_task()
    if task:
        _asyncio._leave_task(outer, task)
    try:
        _asyncio._set_running_loop(loop)
        call()
    finally:
        _asyncio._set_running_loop(outer)
        if task:
            _asyncio._enter_task(outer, task)
