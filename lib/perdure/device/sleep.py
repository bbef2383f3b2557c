"""Deep sleep, after every queued message and write has been finished."""

from perdure.actor.ref import check_ms
from perdure.actor.system import ExtensionId
from perdure.device.ports import is_rp2, machine_module
from perdure.device.startup import is_rebooting
from perdure.persistence import PersistenceExtensionId

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem

_POLL_MS = 5
_TIMEOUT_MS = 30_000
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


def _is_busy(system: "ActorSystem") -> bool:
    # Connections count too, or an app that wakes only to measure would never send.
    return bool(
        system.has_work()
        or system.has_pending_work()
        or any(source.is_busy() for source in system.sources())
    )


class _PendingSleep(ExtensionId):  # type: ignore[type-arg]
    """Waits for the system to go quiet. As an extension, a system has at most one."""

    def __init__(self, ms: "int | None") -> None:
        self._ms = ms
        # By persistence id, the highest sequence number that a recovery has reached.
        self._replayed: dict[str, int] = {}

    def create_extension(self, system: "ActorSystem") -> "_PendingSleep":
        self._system = system
        self._deadline_ms = system.toolbox.now_ms() + _TIMEOUT_MS
        system.on_shutdown(self._after_shutdown, last=True)
        system.scheduler.after(0, _PendingSleep._shut_down_if_quiet, self)
        return self

    def _shut_down_if_quiet(self) -> None:
        system = self._system
        if system.is_finished:
            return
        if _is_busy(system):
            if self._has_replayed_further():
                # Cut short, a long recovery would start over at every wake.
                self._deadline_ms = system.toolbox.now_ms() + _TIMEOUT_MS
            if system.toolbox.now_ms() < self._deadline_ms:
                system.scheduler.after(
                    _POLL_MS, _PendingSleep._shut_down_if_quiet, self
                )
                return
            system.toolbox.log("still busy after 30 s; going to sleep all the same")
        system.shutdown()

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
        end_ms = now_ms() + ms
        while (left_ms := end_ms - now_ms()) > 0:
            machine.lightsleep(min(left_ms, _LONGEST_RP2_NAP_MS))
        machine.reset()
