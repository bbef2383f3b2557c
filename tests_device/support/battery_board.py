"""A simulated board on a network, whose `main.py` is run wake after wake.

RTC memory and `wake_reason` follow machine_rtc.c and modmachine.c in ports/esp32.
"""

from perdure.toolbox import Toolbox
from support.simulated_lan import BoardOnLan
from support.simulated_machine import Reset

# From a reset to the first line of main.py.
START_UP_MS = 300


class BatteryBoard(BoardOnLan):
    """`wakes` has the true time at which each wake began, and `awake_ms` its length."""

    # An ESP32's sleep takes so many thousandths longer than its clock counts.
    oscillator_error = 0
    # If set, a pin ends an ESP32's next sleep after this long.
    pin_after_ms = None
    browns_out = False

    def __init__(self, port, **settings):
        super().__init__(port, **settings)
        self.wakes, self.awake_ms = [], []
        self._memory, self._reason = b"", 0
        machine, switch = self.machine, self.radio.active
        if port == "esp32":
            machine.TIMER_WAKE, machine.wake_reason = 4, lambda: self._reason
            machine.deepsleep, self.time.memory = self._deep_sleep, self.rtc_memory

        def active(on=None):
            if on and self.browns_out:
                raise Reset("power")
            return switch(on)

        self.radio.active = active

    def __exit__(self, *exception):
        Toolbox.duty_cycle = None
        super().__exit__(*exception)

    def restart(self, cause="power"):
        Toolbox.duty_cycle = None
        if cause == "power":
            self._memory = b""
        super().restart(cause)

    def rtc_memory(self, data=None):
        if data is None:
            return self._memory
        if len(data) > 2048:
            raise ValueError("buffer too long")
        self._memory = data

    def wake(self, main, times=1):
        """Returns what ended each life: "sleep", "watchdog", "reset" or "power"."""
        endings = []
        for _ in range(times):
            self.wakes.append(self.true_ms())
            self.pass_time(START_UP_MS)
            naps = len(self.slept_ms)
            cause, uptime_ms = self.until_reset(main)
            self.awake_ms.append(uptime_ms - sum(self.slept_ms[naps:]))
            endings.append("sleep" if self.slept_ms[naps:] else cause)
        return endings

    def hang_in_c(self):
        """No soft timer runs."""
        self.machine.timer = None
        self.pass_time(3_600_000)

    def _deep_sleep(self, ms):
        self._reason = 2 if self.pin_after_ms else 4
        ms, self.pin_after_ms = self.pin_after_ms or ms, None
        self.slept_ms.append(ms)
        self.uptime_ms += ms
        self.earlier_lives_ms += ms * self.oscillator_error // 1000
        raise Reset("wake")
