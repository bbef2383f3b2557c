"""`DutyCycle`: wakes on a fixed beat, for a limited time, and seldom with the radio.

See docs/batteries.md. A wake that never calls `boot()` loads no actor code.
"""

import os
import sys

from perdure.device.clock import date_ms
from perdure.device.local_flash import open_store, opened
from perdure.device.ports import is_laptop, virtual_board
from perdure.device.power import power_down
from perdure.device.wake import CUT_SHORT, POWER_ON, TIMER, this_wake
from perdure.toolbox import Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.device.radio import Radio
    from perdure.device.settings import Settings
    from perdure.device.wake import Wake

# An empty file, which exists during the first wake after a power cut. One that is found
# at a power-on says that the radio may have been what cut the power.
RADIO_TRIAL_FILE = "perdure-radio-trial"

_LONGEST_PERIOD_MS = 7 * 86_400_000
# How long a board stays awake after a power-on or a reset, for a user to break in.
_BREAK_IN_MS = 10_000
# Making the largest journal erases 999 blocks, and each may take 400 ms.
_MOUNT_MS = 600_000
# The end of a wake is kept for the shutdown, in which outboxes save their offsets.
_SHUTDOWN_MS = 3000


class DutyCycle:
    """`with DutyCycle(...) as cycle:` is one wake. However it ends, the board sleeps."""

    _wake: "Wake"
    _system: "ActorSystem | None" = None
    _radio: "Radio | None" = None
    _trial_file = ""

    def __init__(
        self, period_ms: int, *, awake_ms: int = 30_000, radio_every: int = 1
    ) -> None:
        _check("period_ms", period_ms, 1000, _LONGEST_PERIOD_MS)
        _check("awake_ms", awake_ms, 1000, 3_600_000)
        _check("radio_every", radio_every, 1, 10_000)
        self._period_ms = period_ms
        self._radio_every = radio_every
        # By the wake's `now_ms`.
        self._end_ms = awake_ms
        self._has_radio: "bool | None" = None

    @property
    def has_radio(self) -> bool:
        """Whether this is a wake in which `boot()` uses the network."""
        self._check_begun()
        return bool(self._has_radio)

    def __enter__(self) -> "DutyCycle":
        if Toolbox.duty_cycle or opened() or self._has_radio is not None:
            raise RuntimeError(
                "a DutyCycle begins once, and before boot() and open_store()"
            )
        wake = self._wake = this_wake(self._period_ms)
        self._has_radio, Toolbox.duty_cycle = False, self
        try:
            if wake.cause == CUT_SHORT:
                wake.reset_at(self._end_ms)
                self._trial_file = _trial_file()
                _report("the watchdog ended a wake", None, wake.toolbox)
                was_due = self._beats_to_radio(wake.clock_ms() - self._end_ms) == 0
                # The file tells that the last wake may have been such a call itself.
                if was_due and not _remove(self._trial_file):
                    self._call_for_help()
                self._note_failure()
                self.sleep()
            else:
                self._count_wake()
        except KeyboardInterrupt:
            self._cancel()
            raise
        return self

    def __exit__(self, kind: object, error: "BaseException | None", _: object) -> None:
        try:
            if isinstance(error, KeyboardInterrupt):
                self._cancel()
            elif error is None or isinstance(error, (Exception, SystemExit)):
                if isinstance(error, Exception) and not is_laptop():
                    _report("an error ended a wake", error, self._wake.toolbox)
                    if self._has_radio and not self._system:
                        self._call_for_help()
                    self._note_failure()
                self.sleep()
        except KeyboardInterrupt:
            self._cancel()
            raise

    def sleep(self) -> None:
        """End the wake now, as `deep_sleep` would. Leaving the `with` block calls this."""
        system = self._system
        self._check_begun()
        if Toolbox.duty_cycle is not self:
            return  # Where nothing sleeps, it has ended already.
        if system and not system.is_finished:
            try:
                self._wind_down(system)
                if system.is_running:
                    return
                system.run_forever()
            except Exception as error:
                if is_laptop():
                    raise
                _report("an error ended a wake", error, system.toolbox)
        self._end()

    # These nine are called by `boot()`, the store, `PendingSleep` and `restart`.

    def _prepare(self, system: "ActorSystem", settings: "Settings") -> None:
        """`system` has no connections yet. Without the radio, they wait in silence."""
        if self._has_radio:
            return
        if settings.jetstream:
            raise RuntimeError(
                "a journal on JetStream needs the radio: call boot() only if "
                "cycle.has_radio"
            )
        from perdure._io.link import link_of

        link_of(system).report_down(True)

    def _attach(self, system: "ActorSystem", radio: "Radio | None") -> None:
        """`system` has booted, and is to shut down before the limit."""
        # Now, since the heap may be full by the end of the wake.
        from perdure.device.sleep import PendingSleep

        self._system, self._radio = system, radio
        self._pending_sleep = PendingSleep(
            self._period_ms * self._radio_every, self._end, self
        )
        watched: Any = system
        watched.hold_watchdog = self._wake.hold
        system.scheduler.after(max(self._left_ms(), 0), self._wind_down, system)
        if self._has_radio and date_ms(system.toolbox) is None:
            from perdure.device.eras import board_clock

            if board_clock(system.toolbox).era_ms() is not None:
                # Entries wait for their times, so the store must see the clock set.
                open_store()

    def _left_ms(self) -> int:
        """Until the shutdown has to begin."""
        margin_ms = min(_SHUTDOWN_MS, self._end_ms // 4)
        return self._end_ms - margin_ms - self._wake.now_ms()

    def _extend(self, ms: int) -> None:
        self._end_ms += ms
        self._wake.reset_at(self._end_ms)

    def _begin_mount(self) -> None:
        """A mount does not count as time awake, so that a new journal can be finished."""
        self._mount_began_ms = self._wake.now_ms()
        self._wake.reset_at(self._end_ms + _MOUNT_MS)

    def _end_mount(self) -> None:
        self._extend(self._wake.now_ms() - self._mount_began_ms)

    def _hand_time_to(self, toolbox: Toolbox) -> None:
        self._wake.hand_time_to(toolbox)

    def _save_time(self) -> None:
        self._wake.save_time()

    def _abandon(self) -> None:
        """Before a reset, after which the first wake has the radio."""
        self._close()
        self._cancel()

    def _check_begun(self) -> None:
        if self._has_radio is None:
            raise RuntimeError("a DutyCycle is used as `with DutyCycle(...) as cycle:`")

    def _count_wake(self) -> None:
        wake, every = self._wake, self._radio_every
        count = wake.count
        if wake.cause == POWER_ON:
            count = 0
        elif count is None:  # The beat's number stands in for it.
            count = self._beats_to_radio(wake.clock_ms())
        count = min(count, every - 1)
        wake.count = (count - 1) % every
        wake.reset_at(self._end_ms)
        self._has_radio = count == 0
        if wake.cause == POWER_ON and not is_laptop():
            self._begin_radio_trial()

    def _beats_to_radio(self, clock_ms: int) -> int:
        beat = (clock_ms + self._period_ms // 2) // self._period_ms
        return -beat % self._radio_every

    def _begin_radio_trial(self) -> None:
        path = _trial_file()
        if _remove(path):
            self._has_radio = False
            print("perdure: the power failed in the last wake, so the radio stays off")
            return
        self._trial_file = path
        try:
            open(path, "w").close()
        except OSError:
            pass  # The filesystem is full, which is no reason to stop logging.

    def _call_for_help(self) -> None:
        """A managed app that fails before `boot()` must still be able to get a fix."""
        try:
            from perdure.device.storage import read_settings

            settings = read_settings()[0]
            if settings.management:
                from perdure.device.startup import boot

                if not self._has_radio:
                    open(self._trial_file, "w").close()
                    self._has_radio = True
                boot()
        except Exception:
            pass  # It is likely the error that has just been reported.

    def _note_failure(self) -> None:
        if self._system and self._system.management:
            self._system.management.note_failed_wake()

    def _wind_down(self, system: "ActorSystem") -> None:
        if not system.is_finished and Toolbox.duty_cycle is self:
            system.register_extension(self._pending_sleep)

    def _end(self) -> None:
        if Toolbox.duty_cycle is not self:
            return
        wake = self._wake
        try:
            self._close()
        except Exception as error:
            _report("an error ended a wake", error, wake.toolbox)
        due_ms = self._next_beat_ms()
        if wake.cause == POWER_ON and not (is_laptop() or virtual_board()):
            until_ms = min(_BREAK_IN_MS, wake.now_ms() + self._left_ms())
            while wake.now_ms() < until_ms and wake.clock_ms() < due_ms - 200:
                wake.toolbox.sleep(100, bool)
        Toolbox.duty_cycle = None
        wake.before_sleep()
        try:
            power_down(wake.toolbox, max(due_ms - wake.clock_ms(), 1))
        except KeyboardInterrupt:
            wake.cancel()
            raise

    def _close(self) -> None:
        """A shutdown has done most of this, unless it failed."""
        if self._radio:
            self._radio.switch_off()
        if self._trial_file:
            _remove(self._trial_file)
        store: Any = opened()
        if store and store is not self._system:
            store.close()

    def _next_beat_ms(self) -> int:
        """Beats are the multiples of the period, by the clock as it now reads."""
        wake, period_ms = self._wake, self._period_ms
        after_ms = wake.clock_ms()
        if wake.cause == TIMER:
            # This wake was for the nearest beat, even if a corrected clock has yet to
            # reach that.
            after_ms += max(0, period_ms // 2 - wake.now_ms())
        return (after_ms // period_ms + 1) * period_ms

    def _cancel(self) -> None:
        if Toolbox.duty_cycle is self:
            Toolbox.duty_cycle = None
            self._wake.cancel()
            if self._trial_file:
                _remove(self._trial_file)


def _check(name: str, value: int, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(
            "%s must be a whole number from %d to %d, not %r"
            % (name, least, most, value)
        )


def _trial_file() -> str:
    from perdure.device.storage import state_folder

    return state_folder() + RADIO_TRIAL_FILE


def _remove(path: str) -> bool:
    try:
        os.remove(path)
    except OSError:
        return False
    return True


def _report(what: str, error: "Exception | None", toolbox: Toolbox) -> None:
    """Print it, and add it to the crash log unless that has it. This never raises."""
    try:
        from perdure.device.crashes import CrashLog, traceback_of
        from perdure.device.errors import SettingsError
        from perdure.device.storage import read_settings, state_folder

        traceback = ""
        if error:
            try:
                settings = read_settings()[0]
                secrets = settings.secret_texts
                if settings.management:  # So that `perdure logs` has the traceback.
                    from perdure.device.managed import begin_recording

                    begin_recording(settings)
            except SettingsError:
                secrets = ()  # The app cannot have had them either.
            traceback = traceback_of(error, secrets)
        print(("perdure: %s\n%s" % (what, traceback)).rstrip())
        # The script that tries an update cannot see an error that ends here.
        guard: Any = sys.modules.get("_perdure_trial")
        if guard and error:
            guard.fail_trial(error)
        CrashLog(state_folder()).add(what, traceback, date_ms(toolbox))
    except Exception as another:
        print("perdure: the crash log cannot be written:", type(another))
