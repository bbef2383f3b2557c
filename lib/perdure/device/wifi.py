"""Joins the network that the settings name, and joins it again whenever it is lost."""

from perdure.actor.actor import Actor
from perdure.device.ports import board_module, is_laptop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.device.settings import WifiSettings

_ATTEMPT_MS = 20_000
_JOINING_POLL_MS = 250
_JOINED_POLL_MS = 1000
_FIRST_REST_MS = 1000
_LONGEST_REST_MS = 64_000
_HOSTNAME_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789-"


class WifiConnected:
    """Published on joining. `address` is the IPv4 address, as text."""

    def __init__(self, address: str) -> None:
        self.address = address

    def __repr__(self) -> str:
        return "<WifiConnected as %s>" % self.address


class WifiDisconnected:
    """Published when the link is lost, or an attempt fails for a new `reason`."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __repr__(self) -> str:
        return "<WifiDisconnected: %s>" % self.reason


def wifi_address(system: "ActorSystem") -> "str | None":
    """The address of the last `WifiConnected` while that holds, or None."""
    cell = (system.system_guardian._children or {}).get("wifi")
    return getattr(cell and cell.actor, "address", None)


def is_first_attempt(system: "ActorSystem") -> bool:
    """True until the first `WifiConnected` or `WifiDisconnected`."""
    cell = (system.system_guardian._children or {}).get("wifi")
    link = cell and cell.actor
    return bool(cell) and not (wifi_address(system) or getattr(link, "_reason", None))


def start_wifi(system: "ActorSystem", wifi: "WifiSettings", name: "str | None") -> None:
    network = board_module("network")
    link: _Link
    if hasattr(network, "WLAN"):
        link = radio = _Radio(network, wifi, name)
        # The oldest is called last, so connections can still say goodbye.
        system._closers.insert(0, radio._switch_off)
    elif is_laptop() or board_module("virtual_board"):
        link = _LaptopLink()
    else:
        link = _NoRadio()
    system.system_guardian.spawn(lambda: link, "wifi", 4)


class _Link(Actor):
    """Its messages are its own methods, each of which sets the timer for the next."""

    address: "str | None" = None
    _reason: "str | None" = None

    def pre_start(self) -> None:
        # A message, so that the app's actors have subscribed by then.
        self.ref.tell(self._begin)

    def receive(self, step: "Callable[[], None]") -> None:
        step()

    def _begin(self) -> None:
        raise NotImplementedError

    def _report_up(self, address: str) -> None:
        if address != self.address:
            self.address, self._reason = address, None
            self.system.toolbox.log("Wi-Fi is up, as " + address)
            self.system.event_stream.publish(WifiConnected(address))

    def _report_down(self, reason: str) -> None:
        if reason != self._reason:
            self.address, self._reason = None, reason
            self.system.toolbox.log("Wi-Fi is down: " + reason)
            self.system.event_stream.publish(WifiDisconnected(reason))


class _LaptopLink(_Link):
    def _begin(self) -> None:
        self._report_up("127.0.0.1")


class _NoRadio(_Link):
    def _begin(self) -> None:
        self._report_down("no radio")


class _Radio(_Link):
    _rest_ms = _FIRST_REST_MS
    _deadline_ms = 0

    def __init__(
        self, network: "Any", wifi: "WifiSettings", name: "str | None"
    ) -> None:
        self._network = network
        self._wifi = wifi
        self._wlan: Any = None
        if wifi.country:
            network.country(wifi.country)
        if name and len(name) <= 32 and _is_hostname(name):
            network.hostname(name)
        try:
            self._switch_on()  # Now, as a Pico W blocks to load its radio's firmware.
        except (OSError, RuntimeError):
            pass  # The first attempt tries again, and reports it.

    def receive(self, step: "Callable[[], None]") -> None:
        try:
            step()
        except (OSError, RuntimeError):  # An ESP32 raises either.
            self._rest("radio error")

    def _switch_off(self) -> None:
        if self._wlan is not None:
            self._leave()
            self._wlan.active(False)
            if hasattr(self._wlan, "deinit"):
                self._wlan.deinit()  # Only this takes a Pico W's radio off power.

    def _switch_on(self) -> None:
        self._wlan = self._network.WLAN(self._network.STA_IF)
        if not self._wlan.active():
            self._wlan.active(True)

    def _begin(self) -> None:
        # A soft reset leaves the radio joined or joining, perhaps to another network.
        self._leave()
        self.start_timer("step", self._join, _JOINING_POLL_MS)

    def _join(self) -> None:
        self._switch_on()
        self._wlan.connect(self._wifi.ssid, self._wifi.password)
        self._deadline_ms = self.system.toolbox.now_ms() + _ATTEMPT_MS
        self.start_timer("step", self._look, _JOINING_POLL_MS)

    def _look(self) -> None:
        if self._wlan.isconnected():
            self._rest_ms = _FIRST_REST_MS
            self.start_timer("step", self._look, _JOINED_POLL_MS)
            self._report_up(self._wlan.ifconfig()[0])
        elif self.address is not None:
            self._rest("link lost")
        elif self.system.toolbox.now_ms() < self._deadline_ms:
            # Whatever the status: an ESP32 shows the last failure while it tries anew.
            self.start_timer("step", self._look, _JOINING_POLL_MS)
        else:
            self._rest(self._failure())

    def _failure(self) -> str:
        # Each port has its own numbers, and some have none.
        status = self._wlan.status()
        if status == getattr(self._network, "STAT_WRONG_PASSWORD", ""):
            return "wrong password"
        if status == getattr(self._network, "STAT_NO_AP_FOUND", ""):
            return "network not found"
        return "timed out"

    def _rest(self, reason: str) -> None:
        self._leave()
        # Up to a quarter more, lest a fleet storm a router that has just come back.
        jitter_ms = self._rest_ms * self.system.toolbox.random_bytes(1)[0] // 1024
        self.start_timer("step", self._join, self._rest_ms + jitter_ms)
        self._rest_ms = min(2 * self._rest_ms, _LONGEST_REST_MS)
        self._report_down(reason)

    def _leave(self) -> None:
        try:
            if self._wlan is not None:
                self._wlan.disconnect()
        except (OSError, RuntimeError):
            pass


def _is_hostname(name: str) -> bool:
    return not name.lower().encode().strip(_HOSTNAME_BYTES) and name == name.strip("-")
