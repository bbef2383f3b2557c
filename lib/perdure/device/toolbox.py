"""The toolbox of a booted system: its log hides secrets, and keeps crashes."""

from perdure._lazy import with_gc_threshold
from perdure.device.clock import timestamp_ms
from perdure.device.crashes import CrashLog
from perdure.device.tracebacks import traceback_of
from perdure.toolbox import Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem


class DeviceToolbox(Toolbox):
    _system: "ActorSystem"
    _crashes: "CrashLog | None" = None
    _postponed = False

    def __init__(self, state_folder: str, secrets: "tuple[str, ...]") -> None:
        super().__init__()
        self._state_folder = state_folder
        self._secrets = secrets

    def log(self, text: str, error: "BaseException | None" = None) -> None:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        if error is None:
            super().log(text)
            return
        try:
            if self._secrets:
                super().log(text + "\n" + traceback_of(error, self._secrets))
            else:
                super().log(text, error)
        finally:
            if not self._keep((text, error)) and not self._postponed:
                # By then the actor has been restarted, and its heap and stack are free.
                self._system.scheduler.after(1000, self._keep_at_last, (text, error))
                self._postponed = True

    def _crash_log(self) -> CrashLog:
        self._crashes = self._crashes or CrashLog(self._state_folder)
        return self._crashes

    def _keep(self, crash: "tuple[str, BaseException]") -> bool:
        try:
            traceback = traceback_of(crash[1], self._secrets)
            self._crash_log().add(
                crash[0], traceback, timestamp_ms(self._system), self.now_ms()
            )
        except (MemoryError, RuntimeError):  # The second is an overflow of the stack.
            return False
        except Exception as error:
            super().log("the crash log cannot be written: %r" % error)
        return True

    def _keep_at_last(self, crash: "tuple[str, BaseException]") -> None:
        self._postponed = False
        if not with_gc_threshold(self._keep, crash):
            super().log("the crash log cannot be written: the heap is full")
