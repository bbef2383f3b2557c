"""Joins the network that the settings name, and joins it again whenever it is lost."""

from perdure.actor.actor import Actor
from perdure.device.ports import is_laptop, virtual_board

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.device.settings import WifiSettings

_ATTEMPT_MS = 20_000
_JOINING_POLL_MS = 250
_JOINED_POLL_MS = 1000
_FIRST_BACKOFF_MS = 1000
_LONGEST_BACKOFF_MS = 64_000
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
    cell: Any = system.system_guardian.child("wifi")
    return cell.actor.address if cell and cell.actor else None


def start_wifi(
    system: "ActorSystem", wifi: "WifiSettings", node_name: "str | None"
) -> "WifiLink":
    network = _network_module()
    link: WifiLink
    if hasattr(network, "WLAN"):
        link = radio = _Radio(network, wifi, node_name)
        system.on_shutdown(radio.switch_off)
    else:
        link = WifiLink()
    system.system_guardian.spawn(lambda: link, "wifi", 4)
    return link


def _network_module() -> "Any":
    """None on a laptop, whose network is left alone, or if the firmware has none."""
    if is_laptop():
        return None
    try:
        import network  # type: ignore[import-not-found,unused-ignore]
    except ImportError:
        return None
    return network


class WifiLink(Actor):
    """Publishes the link's state. This base class is for a machine without a radio.

    Its messages are its own methods, each of which sets the timer for the next.
    """

    address: "str | None" = None
    _reason: "str | None" = None

    def is_up(self) -> bool:
        return self.address is not None

    def is_first_attempt(self) -> bool:
        """True until the first `WifiConnected` or `WifiDisconnected`."""
        return self.address is None and self._reason is None

    def pre_start(self) -> None:
        # A message, so that the app's actors have subscribed by then.
        self.ref.tell(self._begin)

    def post_stop(self) -> None:
        self.address = None

    def receive(self, step: "Callable[[], None]") -> None:
        step()

    def _begin(self) -> None:
        if is_laptop() or virtual_board():
            self._report_up("127.0.0.1")
        else:
            self._report_down("no radio")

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


class _Radio(WifiLink):
    _backoff_ms = _FIRST_BACKOFF_MS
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
            self._back_off("radio error")

    def switch_off(self) -> None:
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
        self.start_timer("step", self._check_link, _JOINING_POLL_MS)

    def _check_link(self) -> None:
        if self._wlan.isconnected():
            self._backoff_ms = _FIRST_BACKOFF_MS
            self.start_timer("step", self._check_link, _JOINED_POLL_MS)
            self._report_up(self._wlan.ifconfig()[0])
        elif self.address is not None:
            self._back_off("link lost")
        elif self.system.toolbox.now_ms() < self._deadline_ms:
            # The status is ignored: an ESP32 shows the last failure while it retries.
            self.start_timer("step", self._check_link, _JOINING_POLL_MS)
        else:
            self._back_off(self._failure_reason())

    def _failure_reason(self) -> str:
        # Each port has its own numbers, and some have none.
        status = self._wlan.status()
        if status == getattr(self._network, "STAT_WRONG_PASSWORD", ""):
            return "wrong password"
        if status == getattr(self._network, "STAT_NO_AP_FOUND", ""):
            return "network not found"
        return "timed out"

    def _back_off(self, reason: str) -> None:
        self._leave()
        # Up to a quarter more, so that boards do not all retry at the same moment.
        jitter_ms = self._backoff_ms * self.system.toolbox.random_bytes(1)[0] // 1024
        self.start_timer("step", self._join, self._backoff_ms + jitter_ms)
        self._backoff_ms = min(2 * self._backoff_ms, _LONGEST_BACKOFF_MS)
        self._report_down(reason)

    def _leave(self) -> None:
        try:
            if self._wlan is not None:
                self._wlan.disconnect()
        except (OSError, RuntimeError):
            pass


def _is_hostname(name: str) -> bool:
    return not name.lower().encode().strip(_HOSTNAME_BYTES) and name == name.strip("-")
