"""`boot()`, and what an app needs to be left in a field; see docs/device.md."""

from perdure._lazy import load, refuse_star_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.device.clock import timestamp_ms as timestamp_ms
    from perdure.device.cycle import DutyCycle as DutyCycle
    from perdure.device.errors import SettingsError as SettingsError
    from perdure.device.interrupts import InterruptCounter as InterruptCounter
    from perdure.device.interrupts import InterruptOverflow as InterruptOverflow
    from perdure.device.interrupts import InterruptQueue as InterruptQueue
    from perdure.device.local import local_time as local_time
    from perdure.device.local import local_zone as local_zone
    from perdure.device.local_flash import open_store as open_store
    from perdure.device.pulses import count_pulses as count_pulses
    from perdure.device.reset_timer import pause_watchdog as pause_watchdog
    from perdure.device.rtc import ClockSet as ClockSet
    from perdure.device.rtc import set_clock as set_clock
    from perdure.device.sleep import deep_sleep as deep_sleep
    from perdure.device.startup import boot as boot
    from perdure.device.startup import current_settings as current_settings
    from perdure.device.startup import flash_store as flash_store
    from perdure.device.wifi import WifiConnected as WifiConnected
    from perdure.device.wifi import WifiDisconnected as WifiDisconnected
    from perdure.device.wifi import wifi_address as wifi_address
    from perdure.device.zones import LocalTime as LocalTime
    from perdure.device.zones import TimeZone as TimeZone

_EXPORTS = (
    "clock timestamp_ms ",
    "cycle DutyCycle ",
    "errors SettingsError ",
    "interrupts InterruptCounter InterruptOverflow InterruptQueue ",
    "local local_time local_zone ",
    "local_flash open_store ",
    "pulses count_pulses ",
    "reset_timer pause_watchdog ",
    "rtc ClockSet set_clock ",
    "sleep deep_sleep ",
    "startup boot current_settings flash_store ",
    "wifi WifiConnected WifiDisconnected wifi_address ",
    "zones LocalTime TimeZone ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
