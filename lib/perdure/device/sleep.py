"""Deep sleep, once nothing is left on its way to flash."""

from perdure.actor.ref import check_ms
from perdure.device.ports import board_module, is_rp2
from perdure.persistence import PersistenceExtensionId

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem

_POLL_MS = 5
_PATIENCE_MS = 30_000
_LONGEST_MS = 24 * 86_400_000  # An ESP32 takes a signed 32-bit number.
_LONGEST_RP2_NAP_MS = 3_600_000


def deep_sleep(system: "ActorSystem", ms: "int | None" = None) -> None:
    """Finish the queued messages and writes, shut down, and sleep. Waking is a boot.

    Without `ms`, only a wake source that the app has set up ends the sleep. Called
    from a handler, it goes on after that handler. On a laptop the app just ends.
    """
    if ms is not None:
        check_ms("ms", ms, 1)
        if ms > _LONGEST_MS:
            raise ValueError("a deep sleep lasts 24 days at most, not %d ms" % ms)
    if system.is_finished:
        return _Bedtime(system, ms)()
    if not any(isinstance(closer, _Bedtime) for closer in system._closers):
        bedtime = _Bedtime(system, ms)
        system._closers.insert(0, bedtime)  # The oldest is called last.
        system.scheduler.after(0, _Bedtime.look, bedtime)
    if not system.is_running:
        system.run_forever()


def _is_talking(system: "ActorSystem") -> bool:
    """Or else a logger that wakes only to measure would never reach its broker."""
    return any(getattr(each, "is_busy", bool)() for each in system._polled)


class _Bedtime:
    ends_in_sleep = True

    def __init__(self, system: "ActorSystem", ms: "int | None") -> None:
        self._system = system
        self._ms = ms
        self._deadline_ms = system.toolbox.now_ms() + _PATIENCE_MS
        self._replayed: dict[str, int] = {}

    def look(self) -> None:
        system = self._system
        if system.is_finished:
            return
        if system.has_pending_work() or system.has_work() or _is_talking(system):
            if self._has_replayed_further():
                # Cut short, a long recovery would start over at every wake.
                self._deadline_ms = system.toolbox.now_ms() + _PATIENCE_MS
            if system.toolbox.now_ms() < self._deadline_ms:
                system.scheduler.after(_POLL_MS, _Bedtime.look, self)
                return
            system.toolbox.log("still busy after 30 s; going to sleep all the same")
        system.shutdown()

    def _has_replayed_further(self) -> bool:
        """Than ever in this boot, so that an actor which restarts in a loop has not."""
        persistence = self._system.extension(PersistenceExtensionId)
        further = False
        for name, cell in persistence._writers.items() if persistence else ():
            actor = cell.actor
            if actor and actor._perdure_base._recoverer:
                if actor.last_sequence_nr > self._replayed.get(name, 0):
                    self._replayed[name], further = actor.last_sequence_nr, True
        return further

    def __call__(self) -> None:
        machine, ms = board_module("machine"), self._ms
        if not hasattr(machine, "deepsleep"):
            self._system.toolbox.log("there is no deep sleep here, so the app ends")
        elif ms is None:
            machine.deepsleep()
        elif not is_rp2():
            machine.deepsleep(ms)
        else:
            # There `deepsleep` is one `lightsleep` and a reset. It would refuse over 71
            # minutes, and end at any interrupt.
            now_ms = self._system.toolbox.now_ms
            end_ms = now_ms() + ms
            while (left_ms := end_ms - now_ms()) > 0:
                machine.lightsleep(min(left_ms, _LONGEST_RP2_NAP_MS))
            machine.reset()
