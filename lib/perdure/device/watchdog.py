"""An actor system that feeds the chip's watchdog for as long as it makes progress.

Progress is running out of work, or an actor storing or replaying an event that it had
not reached before. A stuck handler never lets `_check` run; a livelock fails it, and
so do a heap that stays full and a top-level actor that a failure has stopped.
"""

import os
import sys

from perdure.actor.messages import ActorKilled
from perdure.actor.system import ActorSystem
from perdure.device.clock import timestamp_ms
from perdure.device.reset_timer import reset_timer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.cell import Cell
    from perdure.device.crashes import DeviceToolbox

_CHECK_MS = 1000
# Allowed from boot() to the first run, for compiling imports and setting sensors up.
_START_UP_MS = 60_000
_HEALTHY_AFTER_MS = 300_000
_MAX_LOST = 8
_SPARE_WORDS = 64


class WatchedSystem(ActorSystem):
    toolbox: "DeviceToolbox"

    def __init__(
        self, toolbox: "DeviceToolbox", limit_ms: int, failed_boots_file: "str | None"
    ) -> None:
        """`failed_boots_file` is removed once this boot has proved healthy."""
        super().__init__(toolbox)
        self._limit_ms = limit_ms
        self._failed_boots_file = failed_boots_file
        self._progress_at_ms = 0
        self._has_run = self._was_idle = self._stalled = False
        # By persistence id, the highest sequence number since the system was last idle.
        self._reached: dict[str, int] = {}
        # Top-level actors that a failure has stopped, until others take their names.
        self._lost: list[Cell] = []
        # Heap that is given up to mark a full heap, and None while that is marked.
        self._spare: list[None] | None = [None] * _SPARE_WORDS
        self._timer = reset_timer()
        self._timer.running_actor = self._running_path
        self.on_shutdown(self._timer.pause)
        self.scheduler.after(0, WatchedSystem._check, self)
        self._timer.start(max(limit_ms + _CHECK_MS, _START_UP_MS))

    # These three share no helper, which would take a frame of a Pico's small stack.

    def run_until_idle(self) -> None:
        try:
            super().run_until_idle()
        except BaseException as error:
            self._on_run_ended(error)
            raise

    def run_for(self, ms: int) -> None:
        try:
            super().run_for(ms)
        except BaseException as error:
            self._on_run_ended(error)
            raise

    def run_forever(self) -> None:
        try:
            super().run_forever()
        except BaseException as error:
            self._on_run_ended(error)
            raise

    async def run(self) -> None:
        # Ctrl-C mostly comes while MicroPython's asyncio waits, and no task sees it.
        waiter: Any = getattr(sys.modules.get("asyncio.core"), "_io_queue", None)
        if waiter:
            wait = waiter.wait_io_event

            def wait_or_pause(ms: int) -> None:
                try:
                    wait(ms)
                except KeyboardInterrupt as error:
                    self._on_run_ended(error)
                    raise

            waiter.wait_io_event = wait_or_pause
        try:
            await super().run()
        except BaseException as error:
            self._on_run_ended(error)
            raise
        finally:
            if waiter:
                waiter.wait_io_event = wait

    def hold_watchdog(self, is_held: bool) -> None:
        """Around a call into C that is known to end, but may outlast the hardware's limit.

        That time counts neither as progress nor as a stall.
        """
        timer, now_ms = self._timer, self.toolbox.now_ms()
        if is_held:
            self._held = timer.timeout_ms, now_ms
            if timer.timeout_ms:
                timer.pause()
        elif self._held[0]:
            timer.start(self._held[0])
            self._progress_at_ms += now_ms - self._held[1]

    def stop(self, ref: "Any") -> None:
        super().stop(ref)
        if ref.failure is not None and not isinstance(ref.failure, ActorKilled):
            self._note_lost(ref)

    def _note_lost(self, cell: "Any") -> None:
        # A `backoff_on_failure` supervisor stops with a child that it will not replace.
        while cell.parent.actor and cell.parent.actor.perdure_follows_child:
            cell = cell.parent
        if cell.parent is self.user_guardian and len(self._lost) < _MAX_LOST:
            self._lost.append(cell)

    def _on_run_ended(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._timer.pause()
        elif isinstance(error, Exception) and not self.is_running:
            self.toolbox.record_crash("the actor system stopped running", error)

    def on_idle(self) -> bool:
        self._was_idle = True
        return super().on_idle()

    def _check(self) -> None:
        if self.is_finished:
            return
        self._mark_full_heap()
        # Now, so that a MemoryError below cannot end the checks.
        self.scheduler.after(_CHECK_MS, WatchedSystem._check, self)
        timer, now_ms = self._timer, self.toolbox.now_ms()
        if not (timer.timeout_ms and self._has_run):
            # The margin covers the time from the last check to a handler's start.
            timer.start(self._limit_ms + _CHECK_MS)
            self._has_run = self._was_idle = True
        elif self._stalled and timer.machine:
            return  # The watchdog is about to reset the board.
        if self._has_progressed():
            self._progress_at_ms, self._stalled = now_ms, False
            if self._failed_boots_file and now_ms >= _HEALTHY_AFTER_MS:
                self._forget_failed_boots(self._failed_boots_file)
        if now_ms - self._progress_at_ms <= self._limit_ms:
            timer.feed()
        elif not self._stalled:
            self._let_board_reset(now_ms)

    def _mark_full_heap(self) -> None:
        """Leave the next boot the cause of a reset that nothing else can record."""
        shortage, mark = self.shortage, self.toolbox.crash_log.full_heap_mark
        is_full = shortage.active and shortage.lasted_ms >= self._limit_ms >> 1
        try:
            if is_full and self._spare is not None:
                # Emptied as well, since a stale word on the C stack may keep the list.
                self._spare.clear()
                os.mkdir(mark)
                self._spare = None
            elif not shortage.active and not self._spare:
                self._spare = [None] * _SPARE_WORDS
                os.rmdir(mark)
        except (MemoryError, OSError):
            pass

    def _has_progressed(self) -> bool:
        if self.shortage.active and self.shortage.lasted_ms >= _CHECK_MS:
            return False
        while self._lost:
            lost = self._lost[0]
            if self.user_guardian.child(lost.name) in (None, lost):
                return False
            del self._lost[0]
        if self._was_idle:
            self._was_idle = False
            self._reached.clear()
            return True
        progressed = False
        for name, number in self.persistence.positions() if self.persistence else ():
            # Only a new highest counts, so restarting and replaying in a loop does not.
            if number > self._reached.get(name, 0):
                self._reached[name], progressed = number, True
        return progressed

    def _let_board_reset(self, now_ms: int) -> None:
        self._stalled = True
        try:
            self._report_stall(now_ms)
        except (MemoryError, OSError):
            pass
        # By the watchdog, not `machine.reset()`, so that the next boot counts it.
        self._timer.start(100)

    def _report_stall(self, now_ms: int) -> None:
        busy = sorted([cell.path for cell in list(self.ready)[:3]])
        what = "no progress for %d ms; busy: %s" % (
            self._limit_ms,
            ", ".join(busy) or "restarts",
        )
        if self._lost:
            what = "a failure has stopped " + self._lost[0].path
        elif self.shortage.active:
            what = "the heap has been full for %d ms" % self.shortage.lasted_ms
        self.toolbox.log(what)
        self.toolbox.crash_log.add_now(what, timestamp_ms(self), now_ms)

    def _forget_failed_boots(self, path: str) -> None:
        self._failed_boots_file = None
        try:
            os.remove(path)
        except OSError:
            pass

    def _running_path(self) -> str:
        cell = self.running_actor()
        return cell.path if cell else ""
