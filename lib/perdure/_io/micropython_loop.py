"""Runs MicroPython's asyncio a turn at a time, for a system that does the sleeping.

asyncio has no call for that, so this reads its two queues: of tasks by their time, and
of tasks that wait for a stream.
"""

import asyncio
import time

from perdure._io import MICROPYTHON, READ, WRITE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure._io.job import Job

# Three days: beyond the end of any test, and within the range of `ticks_diff`.
_NEVER_MS = 1 << 28

_asyncio: "Any" = asyncio
_core: "Any" = _asyncio.core if MICROPYTHON else None
_time: "Any" = time


def new_loop(system: "Any") -> "Loop":
    is_real = system.toolbox.ticks_ms is _time.ticks_ms
    return Loop() if is_real else VirtualLoop(system.toolbox)


async def _nothing() -> None:
    pass


class Loop:
    """`is_hosted` means that the system is a task, so asyncio is running by itself."""

    def start(self, job: "Job", is_hosted: bool) -> None:
        job.task = _core.create_task(job)

    def turn(self, is_hosted: bool) -> bool:
        """Give a turn to each task that can go on. False if there was none."""
        if is_hosted:
            return False
        if _core._io_queue.map:
            _core._io_queue.wait_io_event(0)
        first = _core._task_queue.peek()
        if first is None or _core.ticks_diff(first.ph_key, _core.ticks()) > 0:
            return False
        caller = _core.cur_task
        try:
            # This task queues behind all that are due.
            _core.run_until_complete(_core.create_task(_nothing()))
        finally:
            _core.cur_task = caller
        return True

    def wait_ms(self, is_hosted: bool) -> "int | None":
        """The time until a sleeping task is due, if the system has to wake it."""
        first = _core._task_queue.peek()
        if is_hosted or first is None:
            return None
        left_ms: int = _core.ticks_diff(first.ph_key, _core.ticks())
        return max(left_ms, 0)

    def streams(self, is_hosted: bool) -> "dict[int, tuple[object, int]]":
        """The streams that the system has to watch, with the events, each by a number."""
        waiting = {} if is_hosted else _core._io_queue.map
        return {
            number: (stream, (READ if reader else 0) | (WRITE if writer else 0))
            for number, (reader, writer, stream) in waiting.items()
        }

    def end(self, job: "Job") -> None:
        """Close `job` from outside its task."""
        caller = _core.cur_task
        # An `await` parks the current task, and crashes the interpreter if there is none.
        _core.cur_task = _core.Task(_nothing())
        try:
            job.close()
        finally:
            _core.cur_task = caller
        job.cancel()

    def run_nested(self, coroutine: "Any") -> None:
        """Block the task that calls this, while the others run until `coroutine` ends."""
        caller = _core.cur_task
        try:
            _core.run(coroutine)
        finally:
            _core.cur_task = caller

    def close(self) -> None:
        """asyncio's loop belongs to the whole program, so it stays."""


class VirtualLoop(Loop):
    """Its tasks sleep by the toolbox's clock.

    asyncio's queue reads the real clock in C. So a task that sleeps is queued for a time
    that never comes, and is brought forward when it is due.
    """

    def __init__(self, toolbox: "Any") -> None:
        self._toolbox = toolbox
        # When each is due, the task, and the time for which it is queued.
        self._sleepers: list[tuple[int, Any, int]] = []
        if _core.cur_task is None:
            # Queues of its own, so that no task outlives a simulated power cut.
            _core.new_event_loop()
        self._queues = _core._task_queue, _core._io_queue

    def start(self, job: "Job", is_hosted: bool) -> None:
        self._take_over(is_hosted)
        super().start(job, is_hosted)

    def turn(self, is_hosted: bool) -> bool:
        self._take_over(is_hosted)
        sleepers, now_ms = self._sleepers, self._toolbox.now_ms()
        while sleepers and sleepers[0][0] <= now_ms:
            _, task, never = sleepers.pop(0)
            if task.ph_key == never:  # Else it was cancelled.
                self._queues[0].remove(task)
                _core._task_queue.push(task)
        # Of all asyncio, only its sleep calls this.
        ticks_add, _core.ticks_add = _core.ticks_add, self._note_sleep
        try:
            return super().turn(is_hosted)
        finally:
            _core.ticks_add = ticks_add

    def wait_ms(self, is_hosted: bool) -> "int | None":
        self._sleepers = [each for each in self._sleepers if each[1].ph_key == each[2]]
        if not self._sleepers:
            return None
        left_ms: int = self._sleepers[0][0] - self._toolbox.now_ms()
        return max(left_ms, 0)

    def _take_over(self, is_hosted: bool) -> None:
        # They stay in place afterwards, for the tasks that handlers wake.
        if not is_hosted:
            _core._task_queue, _core._io_queue = self._queues

    def _note_sleep(self, ticks: int, ms: int) -> int:
        if not ms:
            return ticks
        task, due_ms = _core.cur_task, self._toolbox.now_ms() + ms
        never: int = _time.ticks_add(ticks, _NEVER_MS)
        others = [each for each in self._sleepers if each[1] is not task]
        earlier = [each for each in others if each[0] <= due_ms]
        self._sleepers = earlier + [(due_ms, task, never)] + others[len(earlier) :]
        return never
