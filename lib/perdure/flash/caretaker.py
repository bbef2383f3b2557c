"""What a flash store does for a running system, beside serving its requests.

Damage to the newest operation looks like a torn write. So a mark is put after it at a
shutdown, and once nothing has been written for a while.
"""

from perdure.actor.actor import Actor
from perdure.actor.messages import Failure
from perdure.future import PENDING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.flash.engine import Engine
    from perdure.flash.usage import JournalNearlyFull

_IDLE_MS = 120_000
_LOOK = "look"


def start_caretaker(system: "ActorSystem", engine: "Engine") -> None:
    system.system_guardian.spawn(lambda: Caretaker(engine), "flash", 4)


class Caretaker(Actor):
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        engine.warn = self._warn
        self._position = self._look()

    def pre_start(self) -> None:
        self.start_timer(_LOOK, _LOOK, _IDLE_MS, repeat=True)

    def receive(self, message: "Any") -> None:
        if message is _LOOK:
            before, self._position = self._position, self._look()
            if before == self._position:
                self.system.pipe(self._engine.mark_end(), self.ref)
        elif isinstance(message, Failure):
            self.system.log(self.ref, "could not mark the log's end", message.error)

    def post_stop(self) -> None:
        marking = self._engine.mark_end()
        while marking.poll() is PENDING:
            pass

    def _look(self) -> object:
        log = self._engine.log
        return log and not log.broken and log.position()

    def _warn(self, warning: "JournalNearlyFull", largest: str) -> None:
        what = (
            "is nearly full: %d of %d bytes cannot be deleted, and %r holds the most. "
            "Let its outbox catch up, give its actor snapshot_fields, or enlarge the "
            "journal." % (warning.used_bytes, warning.capacity_bytes, largest)
        )
        self.system.log(self.ref, what, None)
        self.system.event_stream.publish(warning)
