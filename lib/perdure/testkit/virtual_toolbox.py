"""A toolbox with a virtual clock and seeded randomness."""

from perdure.toolbox import LONGEST_SLEEP_MS, TICKS_MASK, Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

_LOG_LINES_KEPT = 100


class VirtualToolbox(Toolbox):
    """Time passes only when the system would sleep, or on `advance`.

    Ticks start a second short of their wraparound, so that tests cross it.
    `logged` has the newest 100 log lines; with `quiet` they are not also printed.
    """

    def __init__(self, seed: int = 0, quiet: bool = False) -> None:
        self._ticks = TICKS_MASK - 999
        super().__init__(lambda: self._ticks)
        self._random = Random(seed)
        self._quiet = quiet
        self._is_woken = False
        # Where a Pico's clock starts at every boot: in 2021.
        self._started_ms = 1_609_459_200_000
        self.logged: list[str] = []

    def advance(self, ms: int) -> None:
        """Move the clock without running anything, as a slow handler would."""
        while ms > 0:
            step_ms = min(ms, LONGEST_SLEEP_MS)
            # Subtracting the period first keeps the sum a small int, which takes no heap.
            self._ticks = (self._ticks - TICKS_MASK - 1 + step_ms) & TICKS_MASK
            self.now_ms()
            ms -= step_ms

    def wall_time_ms(self) -> int:
        return self._started_ms + self.now_ms()

    def set_wall_time(self, time_ms: int) -> None:
        """`perdure.device.set_clock` calls this, and also tells the actors."""
        self._started_ms = time_ms - self.now_ms()

    def continue_clock(self, earlier: "VirtualToolbox", off_ms: int) -> None:
        """Take over the clock of a boot that ended `off_ms` ago, set or not."""
        self.set_wall_time(earlier.wall_time_ms() + off_ms)
        if earlier.era_start_ms is not None:
            era_ms = earlier.now_ms() - earlier.era_start_ms + off_ms
            self.era_start_ms = self.now_ms() - era_ms

    def random_bytes(self, count: int) -> bytes:
        return bytes([self._random.below(256) for _ in range(count)])

    def log(self, text: str, error: "BaseException | None" = None) -> None:
        del self.logged[: 1 - _LOG_LINES_KEPT]
        if error is None:
            self.logged.append(text)
        else:
            self.logged.append("%s: %s: %s" % (text, type(error).__name__, error))
        if not self._quiet:
            super().log(text, error)

    def sleep(self, ms: "int | None", has_work: "Callable[[], object]") -> None:
        if has_work():
            return
        if ms is None:
            raise RuntimeError("no timer is set, so in virtual time nothing can happen")
        self.advance(ms)

    async def sleep_async(
        self, ms: "int | None", has_work: "Callable[[], object]"
    ) -> None:
        from perdure._io.asyncio_bridge import let_others_run

        if ms is None:
            await super().sleep_async(None, has_work)
            return
        # Tasks that are ready go first, or a timeout could overtake them.
        self._is_woken = False
        for _ in range(3):
            await let_others_run()
        if not self._is_woken and not has_work():
            self.advance(ms)

    def wake(self) -> None:
        self._is_woken = True
        super().wake()


class Random:
    """The same numbers from the same seed on every interpreter (xorshift32)."""

    def __init__(self, seed: int) -> None:
        self._state = (seed * 0x9E3779B1 + 0x7F4A7C15) & 0xFFFFFFFF or 1

    def below(self, limit: int) -> int:
        state = self._state
        state ^= (state << 13) & 0xFFFFFFFF
        state ^= state >> 17
        self._state = state = state ^ (state << 5) & 0xFFFFFFFF
        return (state >> 4) % limit
