"""What a duty cycle needs of each chip: why it woke, a clock and a count that outlive a
sleep, and a watchdog that ends a wake. See docs/data-formats.md#a-duty-cycles-count."""

from perdure.device.clock import date_ms
from perdure.device.ports import esp32_module, is_rp2, machine_module, virtual_board
from perdure.device.rp2_clock import (
    forget_time,
    restore_time,
    save_time,
    watchdog_address,
)
from perdure.toolbox import Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Why a wake began. The last means that the one before it never ended.
POWER_ON, TIMER, PIN, CUT_SHORT = 0, 1, 2, 3

# Ends an ESP32's RTC memory during a sleep. perdure/__init__.py looks for it too.
_TRAILER = b"PDC1"
_PAUSE_MS = 3_600_000

# The RP2's watchdog registers, as offsets. The last three are scratch 0 to 2.
_CTRL, _REASON, _STATE, _COUNT, _CLOCK = 0x00, 0x08, 0x0C, 0x10, 0x14
_TIMED_OUT = 1
_AWAKE, _ASLEEP = 0x3D7C_0A01, 0x3D7C_0501
_LONGEST_RP2_MS = 8388
_FEED_MS = 1000


class Wake:
    """As on an ESP32, whose clock runs through a sleep whether or not it is set."""

    cause = POWER_ON
    # How many wakes, from this one on, go without the radio. None if that is not known.
    count: "int | None" = None

    def __init__(self, machine: "Any") -> None:
        self.machine = machine
        self._can_reset = hasattr(machine, "WDT") and (
            esp32_module() or virtual_board()
        )
        # The newest toolbox, which knows the time best.
        self.toolbox = Toolbox()
        self.now_ms = self.toolbox.now_ms
        self._recall()

    def clock_ms(self) -> int:
        """The time if it is known, and else a clock that runs on from wake to wake."""
        return date_ms(self.toolbox) or self.toolbox.wall_time_ms()

    def hand_time_to(self, toolbox: Toolbox) -> None:
        earlier, self.toolbox = self.toolbox, toolbox
        toolbox.clock_lag_ms = earlier.clock_lag_ms
        if earlier.era_start_ms is not None:
            era_ms = earlier.now_ms() - earlier.era_start_ms
            toolbox.era_start_ms = toolbox.now_ms() - era_ms

    def reset_at(self, end_ms: int) -> None:
        """Have the chip reset when `now_ms` gets there."""
        # On other ports a watchdog may go on through the sleep, or count too little.
        if self._can_reset:
            self.machine.WDT(timeout=max(end_ms - self.now_ms(), 1)).feed()

    def hold(self, is_held: bool) -> None:
        """Around a long call into C that is known to end."""

    def save_time(self) -> None:
        """Keep the time as it now is through a reset by the watchdog."""

    def before_sleep(self) -> None:
        """`count` must be that of the next wake by now."""
        rtc = self._rtc()
        if rtc and self.count is not None:
            try:
                rtc.memory(rtc.memory() + self.count.to_bytes(2, "big") + _TRAILER)
            except ValueError:
                pass  # The app has filled it.
        self.reset_at(self.now_ms() + _PAUSE_MS)

    def cancel(self) -> None:
        """Leave the board to its user. An ESP32's watchdog can only be put off."""
        self._take_count()
        self.reset_at(self.now_ms() + _PAUSE_MS)

    def _recall(self) -> None:
        machine, count = self.machine, self._take_count()
        if not hasattr(machine, "DEEPSLEEP_RESET"):
            return
        reset_cause = machine.reset_cause()
        if reset_cause == machine.DEEPSLEEP_RESET:
            self.cause, self.count = TIMER, count
            if hasattr(machine, "TIMER_WAKE"):
                if machine.wake_reason() != machine.TIMER_WAKE:
                    self.cause = PIN
        elif reset_cause == machine.WDT_RESET:
            self.cause = CUT_SHORT

    def _take_count(self) -> "int | None":
        """It is removed, so that the app finds the RTC's memory as it left it."""
        rtc = self._rtc()
        memory = rtc.memory() if rtc else b""
        if not memory.endswith(_TRAILER):
            return None
        rtc.memory(memory[:-6])
        return int.from_bytes(memory[-6:-4], "big")

    def _rtc(self) -> "Any":
        rtc = self.machine.RTC() if hasattr(self.machine, "RTC") else None
        return rtc if hasattr(rtc, "memory") else None


class Rp2Wake(Wake):
    """A reset clears an RP2's clock, and its watchdog counts only to 8.3 s.

    So a soft timer winds the watchdog up, and notes in the scratch registers what the
    clocks will read if it runs down. A hang in C then loses no time either.
    """

    # `clock_ms` at `now_ms` 0, while the date is unknown.
    _start_ms = 0
    _end_ms = _reset_ms = 0
    _is_feeding = _was_feeding = False

    def __init__(self, machine: "Any", period_ms: int) -> None:
        self._period_ms = period_ms
        self._at = watchdog_address()
        self._feeder = machine.Timer(-1)
        super().__init__(machine)

    def clock_ms(self) -> int:
        return date_ms(self.toolbox) or self._start_ms + self.now_ms()

    def reset_at(self, end_ms: int) -> None:
        self._end_ms, self._is_feeding = end_ms, True
        self._feed(None)
        self._feeder.init(period=_FEED_MS, callback=self._feed)

    def hold(self, is_held: bool) -> None:
        if is_held:
            self._was_feeding = self._is_feeding
            self._stop_watchdog()
        elif self._was_feeding:
            self.reset_at(self._end_ms)

    def save_time(self) -> None:
        if self._is_feeding:
            self._note(self._reset_ms)

    def before_sleep(self) -> None:
        self.cancel()
        self._write(_ASLEEP, 0)  # The sleep ends on a beat.

    def cancel(self) -> None:
        self._stop_watchdog()
        self.machine.mem32[self._at + _STATE] = 0
        forget_time(self.machine)

    def _recall(self) -> None:
        registers, at = self.machine.mem32, self._at
        state = registers[at + _STATE]
        if state in (_AWAKE, _ASLEEP):
            self.cause = TIMER if state == _ASLEEP else CUT_SHORT
            self.count = registers[at + _COUNT]
            # The ticks count from the reset.
            self._start_ms = registers[at + _CLOCK] + self.toolbox.ticks_ms()
            if state == _AWAKE and not registers[at + _REASON] & _TIMED_OUT:
                forget_time(self.machine)  # It was noted for a later reset.
        restore_time(self.toolbox)

    def _feed(self, _timer: object) -> None:
        # This may interrupt the filesystem, so it must not import or open anything.
        if self._is_feeding:  # Else it was queued before the watchdog was stopped.
            now_ms = self.now_ms()
            left_ms = max(1, min(self._end_ms - now_ms, _LONGEST_RP2_MS))
            # First, so that a full heap leaves the note and the watchdog in agreement.
            self._note(now_ms + left_ms)
            self.machine.WDT(timeout=max(1, now_ms + left_ms - self.now_ms()))

    def _note(self, reset_ms: int) -> None:
        ahead_ms, time_ms = reset_ms - self.now_ms(), date_ms(self.toolbox)
        clock_ms = (self._start_ms + reset_ms) % self._period_ms
        save_time(self.machine, self.toolbox, time_ms, ahead_ms)
        self._write(_AWAKE, clock_ms)
        self._reset_ms = reset_ms

    def _write(self, state: int, clock_ms: int) -> None:
        registers, at = self.machine.mem32, self._at
        registers[at + _COUNT] = self.count or 0
        registers[at + _CLOCK] = clock_ms
        registers[at + _STATE] = state

    def _stop_watchdog(self) -> None:
        self._is_feeding = False
        self._feeder.deinit()
        self.machine.mem32[self._at + _CTRL] = 0


def this_wake(period_ms: int) -> Wake:
    machine = machine_module()
    return Rp2Wake(machine, period_ms) if is_rp2() else Wake(machine)
