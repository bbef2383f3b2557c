"""Deep sleep, after every queued message and write has been finished."""

from perdure.actor.ref import check_ms
from perdure.actor.system import ExtensionId
from perdure.device.clock import timestamp_ms
from perdure.device.ports import is_rp2, machine_module
from perdure.device.rp2_clock import save_time
from perdure.device.startup import is_rebooting, wifi_station
from perdure.persistence import PersistenceExtensionId

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem

_POLL_MS = 5
_TIMEOUT_MS = 30_000
# What a connection has for its work, if it is made at the end of the radio's budget.
_SENDING_MS = 20_000
_LONGEST_MS = 24 * 86_400_000  # An ESP32 takes a signed 32-bit number.
_LONGEST_RP2_NAP_MS = 3_600_000


def deep_sleep(system: "ActorSystem", ms: "int | None" = None) -> None:
    """Finish the queued messages and writes, shut down, and sleep. Waking is a boot.

    Without `ms`, only a wake source that the app has set up ends the sleep. Called from a
    handler, it begins once that handler has returned. On a laptop the app just ends.
    """
    if ms is not None:
        check_ms("ms", ms, 1)
        if ms > _LONGEST_MS:
            raise ValueError("a deep sleep lasts 24 days at most, not %d ms" % ms)
    if system.is_finished:
        return _sleep(system, ms)
    system.register_extension(_PendingSleep(ms))
    if not system.is_running:
        system.run_forever()


class _PendingSleep(ExtensionId):  # type: ignore[type-arg]
    """Waits for the system to go quiet. As an extension, a system has at most one."""

    def __init__(self, ms: "int | None") -> None:
        self._ms = ms
        # By persistence id, the highest sequence number that a recovery has reached.
        self._replayed: dict[str, int] = {}

    def create_extension(self, system: "ActorSystem") -> "_PendingSleep":
        self._system = system
        now_ms = system.toolbox.now_ms()
        self._deadline_ms = now_ms + _TIMEOUT_MS
        self._wifi = wifi_station(system)
        self._budget_end_ms = now_ms
        if self._wifi:
            self._budget_end_ms += self._wifi.before_sleep(self._ms)
            self._deadline_ms = max(
                self._deadline_ms, self._budget_end_ms + _SENDING_MS
            )
        system.on_shutdown(self._after_shutdown, last=True)
        system.scheduler.after(0, _PendingSleep._shut_down_if_quiet, self)
        return self

    def _shut_down_if_quiet(self) -> None:
        system = self._system
        if system.is_finished:
            return
        if self._is_busy():
            if self._has_replayed_further():
                # Cut short, a long recovery would start over at every wake.
                later_ms = system.toolbox.now_ms() + _TIMEOUT_MS
                self._deadline_ms = max(self._deadline_ms, later_ms)
            if system.toolbox.now_ms() < self._deadline_ms:
                system.scheduler.after(
                    _POLL_MS, _PendingSleep._shut_down_if_quiet, self
                )
                return
            system.toolbox.log("still busy after 30 s; going to sleep all the same")
        system.shutdown()

    def _is_busy(self) -> bool:
        system = self._system
        if system.has_work() or system.has_pending_work():
            return True
        is_in_budget = not self._wifi or system.toolbox.now_ms() < self._budget_end_ms
        # Connections count too, or an app that wakes only to measure would never send.
        sources: Any = system.sources()
        for source in sources:
            if source.is_busy() and (
                is_in_budget or not hasattr(source, "is_reached") or source.is_reached()
            ):
                return True
        sntp = self._wifi and self._wifi.sntp
        return bool(is_in_budget and sntp and sntp.is_asking())

    def _has_replayed_further(self) -> bool:
        """Whether a recovery has reached a new highest event. A restart loop does not."""
        persistence = self._system.extension(PersistenceExtensionId)
        further = False
        for name, number in persistence.positions(True) if persistence else ():
            if number > self._replayed.get(name, 0):
                self._replayed[name], further = number, True
        return further

    def _after_shutdown(self) -> None:
        # If Ctrl-C came first and the app is starting again, the sleep is cancelled.
        if not is_rebooting():
            _sleep(self._system, self._ms)


def _sleep(system: "ActorSystem", ms: "int | None") -> None:
    machine = machine_module()
    if not hasattr(machine, "deepsleep"):
        system.toolbox.log("there is no deep sleep here, so the app ends")
    elif ms is None:
        machine.deepsleep()
    elif not is_rp2():
        machine.deepsleep(ms)
    else:
        # There `deepsleep` is one `lightsleep` and a reset. It would refuse over 71
        # minutes, and end at any interrupt.
        now_ms = system.toolbox.now_ms
        time_ms, start_ms = timestamp_ms(system), now_ms()
        end_ms = start_ms + ms
        while (left_ms := end_ms - now_ms()) > 0:
            machine.lightsleep(min(left_ms, _LONGEST_RP2_NAP_MS))
        # By the ticks, since an RP2040's clock stands still in a light sleep.
        if time_ms:
            save_time(time_ms + now_ms() - start_ms)
        elif system.toolbox.era_start_ms is not None:
            save_time(now_ms() - system.toolbox.era_start_ms)
        machine.reset()
