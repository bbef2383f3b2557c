"""Values and actors that outlive power cuts, for MicroPython boards and laptops."""

import sys

from perdure._lazy import load, refuse_star_import

__version__ = "0.6.0"

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "actor.actor Actor ",
    "actor.ask AskTimeout ",
    "actor.backoff backoff_on_failure backoff_on_stop ",
    "actor.cell StashError ",
    "actor.messages ActorKilled DeadLetter Failure Kill PoisonPill Terminated "
    "UnhandledMessage ",
    "actor.ref ActorRef ",
    "actor.supervision ESCALATE RESTART RESUME STOP ActorInitializationError "
    "AllForOne OneForOne default_decider ",
    "actor.system ActorSystem Extension ExtensionId ",
    "device boot open_store ",
    "future PENDING Future failed ready ",
    "toolbox Toolbox ",
)
refuse_star_import(globals())

# An ESP32's heap grows into the memory that the Wi-Fi driver needs, and never shrinks. So
# the driver is made before the app's imports, though the radio stays off until `boot()`.
# A `DutyCycle` leaves word if this wake will have no radio; see device/wake.py.
if sys.platform == "esp32":

    def _is_wake_without_radio() -> bool:
        try:
            import machine  # type: ignore[import-not-found,unused-ignore]

            if machine.reset_cause() != machine.DEEPSLEEP_RESET:  # type: ignore[attr-defined,unused-ignore]
                return False
            end = machine.RTC().memory()[-6:]  # type: ignore[attr-defined,unused-ignore]
        except AttributeError:  # Firmware may be built without that memory.
            return False
        return bool(end[2:] == b"PDC1" and end[:2] != b"\0\0")

    for _path in "/perdure.json", "/perdure.secrets.json":
        try:
            with open(_path, "rb") as _file:
                if b'"wifi"' in _file.read() and not _is_wake_without_radio():
                    import network  # type: ignore[import-not-found,unused-ignore]

                    network.WLAN(network.STA_IF)  # type: ignore[attr-defined,unused-ignore]
        except (ImportError, AttributeError, MemoryError, OSError, RuntimeError):
            pass  # `boot()` reports what is wrong with the settings or the radio.


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
