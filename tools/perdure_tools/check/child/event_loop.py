"""asyncio as MicroPython has it: one loop, here on the simulated clock."""

import asyncio
import selectors
from collections.abc import Callable
from typing import Any

from perdure_tools.check.child.clock import Clock


class _ThreadSafeFlag(asyncio.Event):
    async def wait(self) -> Any:
        await super().wait()
        self.clear()


def install(clock: Clock, on_error: Callable[[BaseException], object]) -> None:
    """`on_error` gets what ends a task."""

    class Selector(selectors.SelectSelector):
        def select(self, timeout: float | None = None) -> list[Any]:
            if timeout == 0:
                clock.poll()
            else:
                clock.wait(timeout and timeout * 1000)
            return []

    class Loop(asyncio.SelectorEventLoop):
        def time(self) -> float:
            return clock.elapsed_ms / 1000

        def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
            """A look-up of a name comes here. A thread would race the clock."""
            future = self.create_future()
            future.set_result(func(*args))
            return future

    def report(task: "asyncio.Task[Any]") -> None:
        if not task.cancelled() and (error := task.exception()):
            on_error(error)

    def create_task(coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
        task = (asyncio._get_running_loop() or loop).create_task(coroutine, **options)
        task.add_done_callback(report)
        return task

    vars(selectors)["DefaultSelector"] = Selector
    loop = Loop(Selector())
    asyncio.set_event_loop(loop)
    vars(asyncio).update(
        run=loop.run_until_complete,
        create_task=create_task,
        get_event_loop=lambda: loop,
        new_event_loop=lambda: loop,
        sleep_ms=lambda ms: asyncio.sleep(ms / 1000),
        wait_for_ms=lambda awaited, ms: asyncio.wait_for(awaited, ms / 1000),
        ThreadSafeFlag=_ThreadSafeFlag,
    )
