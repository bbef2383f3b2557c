"""Deep sleep, after every queued message and write has been finished.

Actor code is imported only for a system, which has loaded it. A store sleeps without.
"""

# First, since imports that nest deeply overflow a board's stack.
import perdure.toolbox  # noqa: F401
from perdure.device.power import power_down
from perdure.toolbox import Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.device.cycle import DutyCycle
    from perdure.store.store import Store

_POLL_MS = 5
_TIMEOUT_MS = 30_000
# What a connection has for its work, if it is made at the end of the radio's budget.
_SENDING_MS = 20_000
# What a duty cycle still has, for as long as a recovery or an update goes on.
_EXTENSION_MS = 5000
_LONGEST_MS = 24 * 86_400_000  # An ESP32 takes a signed 32-bit number.


def deep_sleep(system: "ActorSystem | Store", ms: "int | None" = None) -> None:
    """Finish the queued messages and writes, shut down, and sleep. Waking is a boot.

    Without `ms`, only a wake source that the app has set up ends the sleep. Called from a
    handler, it begins once that handler has returned. On a laptop the app just ends.
    """
    if ms is not None:
        if type(ms) is not int or ms < 1:
            raise ValueError("ms must be whole milliseconds, 1 or more, not %r" % (ms,))
        if ms > _LONGEST_MS:
            raise ValueError("a deep sleep lasts 24 days at most, not %d ms" % ms)
    if Toolbox.duty_cycle:
        raise RuntimeError("a DutyCycle sleeps by its own sleep(), not by deep_sleep")
    owner: Any = system
    if not hasattr(owner, "scheduler"):
        owner = _close_stores(owner)
    if not hasattr(owner, "scheduler") or owner.is_finished:
        return power_down(owner.toolbox, ms)
    owner.register_extension(PendingSleep(ms, lambda: power_down(owner.toolbox, ms)))
    if not owner.is_running:
        owner.run_forever()


def _close_stores(store: "Any") -> "Any":
    """Returns what has the machine's time: its system, if it has one, or else its store."""
    from perdure.device.local_flash import opened

    if not hasattr(store, "timeline"):
        raise TypeError("deep_sleep takes a system or a store, not %r" % (store,))
    owner: Any = opened()
    if hasattr(owner, "scheduler"):
        owner.on_shutdown(store.close)
        return owner
    store.close()
    if owner:
        owner.close()
        return owner
    if hasattr(store.toolbox, "system"):  # That has shut down.
        return store
    from perdure.device.eras import board_clock

    return board_clock(None)  # Not the store's, whose era is for its own device.


class PendingSleep:
    """Waits for the system to go quiet, shuts it down and calls `sleep`. As an extension,
    a system has at most one.

    `ms` is the time until the network is next used. A `cycle` gives the deadline.
    """

    def __init__(
        self,
        ms: "int | None",
        sleep: "Callable[[], None]",
        cycle: "DutyCycle | None" = None,
    ) -> None:
        self._ms = ms
        self._sleep = sleep
        self._cycle = cycle
        # By persistence id, the highest sequence number that a recovery has reached.
        self._replayed: dict[str, int] = {}

    def create_extension(self, system: "ActorSystem") -> "PendingSleep":
        from perdure.device.startup import wifi_station

        self._system = system
        now_ms = system.toolbox.now_ms()
        self._deadline_ms = now_ms + _TIMEOUT_MS
        self._wifi = wifi_station(system)
        # None if connections may take until the deadline to reach their servers.
        self._budget_end_ms: "int | None" = None
        if self._wifi:
            self._budget_end_ms = now_ms + self._wifi.before_sleep(self._ms)
            self._deadline_ms = max(
                self._deadline_ms, self._budget_end_ms + _SENDING_MS
            )
        elif self._cycle and not self._cycle.has_radio:
            self._budget_end_ms = now_ms
        if system.mqtt and system.mqtt.observer:
            system.mqtt.observer.sleep_begins(self._ms)
        system.on_shutdown(self._after_shutdown, last=True)
        system.scheduler.after(0, PendingSleep._shut_down_if_quiet, self)
        return self

    def _shut_down_if_quiet(self) -> None:
        system = self._system
        if system.is_finished:
            return
        if self._is_busy():
            if self._has_time():
                system.scheduler.after(_POLL_MS, PendingSleep._shut_down_if_quiet, self)
                return
            when = "at the end of awake_ms" if self._cycle else "after 30 s"
            system.toolbox.log("still busy %s; going to sleep all the same" % when)
        system.shutdown()

    def _has_time(self) -> bool:
        # Cut short, a long recovery would start over at every wake.
        system, cycle = self._system, self._cycle
        is_held: object = self._has_replayed_further()
        if system.management:
            is_held = is_held or system.management.holds_awake()
        if cycle:
            if is_held and cycle._left_ms() < _EXTENSION_MS:
                cycle._extend(_EXTENSION_MS - cycle._left_ms())
            return cycle._left_ms() > 0
        now_ms = system.toolbox.now_ms()
        if is_held:
            self._deadline_ms = max(self._deadline_ms, now_ms + _TIMEOUT_MS)
        return now_ms < self._deadline_ms

    def _is_busy(self) -> bool:
        system = self._system
        if system.has_work() or system.has_pending_work():
            return True
        end_ms = self._budget_end_ms
        is_in_budget = end_ms is None or system.toolbox.now_ms() < end_ms
        if system.management:
            if system.management.holds_awake():
                return True
            if system.management.is_greeting():
                if is_in_budget or system.management.client.is_reached():
                    return True
        # Connections count too, or an app that wakes only to measure would never send.
        sources: Any = system.sources()
        for source in sources:
            if source.is_busy() and (
                is_in_budget or not hasattr(source, "is_reached") or source.is_reached()
            ):
                return True
        wifi = self._wifi
        if not (wifi and wifi.sntp and wifi.sntp.is_asking()):
            return False
        # A backlog waits for the time, so a duty cycle sees the quick tries through.
        return bool(is_in_budget or self._cycle and wifi.address)

    def _has_replayed_further(self) -> bool:
        """Whether a recovery has reached a new highest event. A restart loop does not."""
        persistence = self._system.persistence
        further = False
        for name, number in persistence.positions(True) if persistence else ():
            if number > self._replayed.get(name, 0):
                self._replayed[name], further = number, True
        return further

    def _after_shutdown(self) -> None:
        from perdure.device.startup import is_rebooting

        # The sleep is cancelled if the app is starting again, after Ctrl-C or an update.
        system = self._system
        if not (
            is_rebooting() or system.management and system.management.is_restarting
        ):
            self._sleep()
