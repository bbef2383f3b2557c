"""Decides whether the version that an update has just put on the board stays.

The `guard` is the laptop's script, which has the old files and does not depend on this
version. Unless it is told to keep the update, the next boot goes back.
"""

from perdure.device.crashes import traceback_of
from perdure.device.restart import restart
from perdure.management.protocol import KEPT, ON_TRIAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.management.listener import Listener

_POLL_MS = 250
# The app has to run for so long without an error, once it is up.
_STEADY_MS = 3000
# This side gives up first, since it can say why.
_MARGIN_MS = 3000
_LOG_BYTES = 400


class Trial:
    _failure: "tuple[str, BaseException] | None" = None
    _up_since_ms: "int | None" = None

    def __init__(self, system: "Any", listener: "Listener", guard: "Any") -> None:
        self._system = system
        self._listener = listener
        self._guard = guard
        listener.standing = ON_TRIAL
        if not guard.ignores_errors:
            system.toolbox.on_error = self._note_error
        system.scheduler.after(_POLL_MS, Trial._judge, self)

    def _note_error(self, what: str, error: BaseException) -> None:
        self._failure = self._failure or (what, error)

    def _judge(self) -> None:
        system, now_ms = self._system, self._system.toolbox.now_ms()
        if system.is_stopping():
            return
        lack = self._lack()
        if lack or self._up_since_ms is None:
            self._up_since_ms = None if lack else now_ms
        if self._failure:
            what, error = self._failure
            self._give_up(what + "\n" + traceback_of(error, ()))
        elif self._up_since_ms is not None and now_ms - self._up_since_ms >= _STEADY_MS:
            self._keep()
        elif self._guard.trial_left_ms() < _MARGIN_MS:
            self._give_up(
                "%s in time. Its log ends:\n%s"
                % (lack or "it did not settle", self._end_of_log())
            )
        else:
            system.scheduler.after(_POLL_MS, Trial._judge, self)

    def _lack(self) -> str:
        persistence = self._system.persistence
        if not self._listener.client.connected:
            return "it did not reach the server"
        if persistence:
            for name, _ in persistence.positions(True):
                return "%s did not recover" % name
        return ""

    def _keep(self) -> None:
        self._guard.keep_update()
        self._system.toolbox.on_error = None
        self._listener.standing = KEPT
        self._listener.greet()

    def _give_up(self, reason: str) -> None:
        self._guard.note_trial_failure(reason)
        restart(self._system)

    def _end_of_log(self) -> str:
        console, data = self._listener.console, b""
        position = max(0, console.printed - _LOG_BYTES)
        is_cut = bool(position)
        while position < console.printed:
            position, piece = console.text_from(position, _LOG_BYTES)
            position += len(piece)
            data += piece
        return data[data.find(b"\n") + 1 if is_cut else 0 :].decode()
