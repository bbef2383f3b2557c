"""The actor that does a flash log's housekeeping, for values and actors alike."""

from perdure.actor.actor import Actor
from perdure.actor.messages import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem
    from perdure.flash.engine import Engine

_IDLE_MS = 120_000
_CHECK_IDLE = "check_idle"


class JournalNearlyFull:
    """Published on the event stream when data that cannot be evicted fills 80%."""

    def __init__(self, used_bytes: int, capacity_bytes: int) -> None:
        self.used_bytes = used_bytes
        self.capacity_bytes = capacity_bytes

    def __repr__(self) -> str:
        return "JournalNearlyFull(%d, %d)" % (self.used_bytes, self.capacity_bytes)


def start_caretaker(system: "ActorSystem", engine: "Engine") -> None:
    """Does nothing if the system has one."""
    if not system.system_guardian.child("flash"):
        system.system_guardian.spawn(lambda: Caretaker(engine), "flash", 4)


class Caretaker(Actor):
    """Reports a nearly full log, and marks the log's end when idle and at shutdown.

    A mark is an empty record. Without one after it, damage to the newest operation would
    be taken for a torn write, and dropped without an error.
    """

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        engine.on_nearly_full = self._warn
        self._position = engine.position()

    def pre_start(self) -> None:
        self.start_timer(_CHECK_IDLE, _CHECK_IDLE, _IDLE_MS, repeat=True)

    def receive(self, message: object) -> None:
        if message is _CHECK_IDLE:
            before, self._position = self._position, self._engine.position()
            if before == self._position:
                self.system.pipe(self._engine.mark_end(), self.ref)
        elif isinstance(message, Failure):
            self.system.log(self.ref, "could not mark the log's end", message.error)

    def post_stop(self) -> None:
        self._engine.wait(self._engine.mark_end())

    def _warn(self, used_bytes: int, capacity_bytes: int, largest: str) -> None:
        what = (
            "is nearly full: %d of %d bytes cannot be deleted, and %r holds the most. "
            "Let its outbox catch up, give its actor snapshot_fields, or enlarge the "
            "journal." % (used_bytes, capacity_bytes, largest)
        )
        self.system.log(self.ref, what)
        self.system.event_stream.publish(JournalNearlyFull(used_bytes, capacity_bytes))
