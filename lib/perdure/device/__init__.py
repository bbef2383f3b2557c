"""`boot()`, and what an app needs to be left in a field; see docs/device.md."""

from perdure._lazy import load, refuse_star_import

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "clock timestamp_ms ",
    "cycle DutyCycle ",
    "durable_timer DurableTimer ",
    "errors SettingsError ",
    "interrupts InterruptCounter InterruptOverflow InterruptQueue ",
    "local local_time local_zone ",
    "local_flash open_store ",
    "pulses count_pulses ",
    "reset_timer pause_watchdog ",
    "rtc ClockSet set_clock ",
    "schedule Schedule ",
    "sleep deep_sleep ",
    "startup boot current_settings flash_store ",
    "wifi WifiConnected WifiDisconnected wifi_address ",
    "zones LocalTime TimeZone ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
