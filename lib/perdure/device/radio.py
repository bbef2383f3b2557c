"""A board's Wi-Fi radio. It needs no actors, so that it can start before they load."""

from perdure.device.ports import is_laptop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.device.sections import WifiSettings

_HOST_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789-"


class Radio:
    """A call may raise `OSError` or, on an ESP32, `RuntimeError`."""

    wlan: "Any" = None

    def __init__(self, network: "Any") -> None:
        self._network = network

    def switch_on(self) -> None:
        self.wlan = self._network.WLAN(self._network.STA_IF)
        if not self.wlan.active():
            self.wlan.active(True)

    def switch_off(self) -> None:
        if self.wlan is not None:
            self.leave()
            self.wlan.active(False)
            if hasattr(self.wlan, "deinit"):
                self.wlan.deinit()  # Only this takes a Pico W's radio off power.
            self.wlan = None

    def leave(self) -> None:
        try:
            if self.wlan is not None:
                self.wlan.disconnect()
        except (OSError, RuntimeError):
            pass

    def failure_reason(self) -> str:
        # Each port has its own numbers, and some have none.
        status = self.wlan.status()
        if status == getattr(self._network, "STAT_WRONG_PASSWORD", ""):
            return "wrong password"
        if status == getattr(self._network, "STAT_NO_AP_FOUND", ""):
            return "network not found"
        return "timed out"


def start_radio(wifi: "WifiSettings") -> "Radio | None":
    """None on a laptop, whose network is left alone, or if the firmware has no radio."""
    if is_laptop():
        return None
    try:
        import network  # type: ignore[import-not-found,unused-ignore]
    except ImportError:
        return None
    stack: Any = network
    if not hasattr(stack, "WLAN"):
        return None
    if wifi.country:
        stack.country(wifi.country)
    name = wifi.host_name
    if 0 < len(name) <= 32 and name == name.strip("-"):
        if not name.lower().encode().strip(_HOST_NAME_BYTES):
            stack.hostname(name)
    radio = Radio(stack)
    try:
        radio.switch_on()  # Now, as a Pico W blocks to load its radio's firmware.
    except (OSError, RuntimeError):
        pass  # The first attempt tries again, and reports it.
    return radio
