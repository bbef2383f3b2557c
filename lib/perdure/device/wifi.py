"""Joins the network that the settings name, and joins it again whenever it is lost."""

from perdure._io.link import link_of
from perdure.actor.actor import Actor
from perdure.device.gateway import GatewayProbe
from perdure.device.ports import is_laptop, virtual_board

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.device.radio import Radio
    from perdure.device.sections import WifiSettings
    from perdure.device.settings import Settings

_ATTEMPT_MS = 20_000
_JOINING_POLL_MS = 250
_JOINED_POLL_MS = 1000
_FIRST_BACKOFF_MS = 1000
_LONGEST_BACKOFF_MS = 64_000
# How long nothing may get through before a rejoin. It doubles while rejoins do not help.
_FIRST_PATIENCE_MS = 60_000
_LONGEST_PATIENCE_MS = 960_000
_FEWEST_SILENCES = 3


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
    system: "ActorSystem", settings: "Settings", radio: "Radio | None"
) -> "Station":
    own: Any = settings.wifi
    station = _RadioStation(system, own, radio) if radio else Station(system, own)
    if settings.time_server:
        from perdure.device.rtc import has_rtc

        if radio and has_rtc():
            from perdure.device.sntp import SntpClient

            station.sntp = SntpClient(system, str(settings.time_server))
    system.system_guardian.spawn(lambda: station, "wifi", 4)
    return station


class Station(Actor):
    """Publishes the link's state. This base class is for a machine without a radio.

    Its messages are its own methods, each of which sets the timer for the next.
    """

    address: "str | None" = None
    sntp: "Any" = None
    has_radio = False
    _reason: "str | None" = None

    def __init__(self, system: "ActorSystem", wifi: "WifiSettings") -> None:
        self._wifi = wifi
        self._link = link_of(system)

    def pre_start(self) -> None:
        # A message, so that the app's actors have subscribed by then.
        self.ref.tell(self._begin)

    def post_stop(self) -> None:
        self.address = None

    def receive(self, step: "Callable[[], None]") -> None:
        step()

    def before_sleep(self, ms: "int | None") -> int:
        """Returns how long a deep sleep of `ms` may wait for the network."""
        if self.sntp:
            self.sntp.before_sleep(ms)
        return self._wifi.wake_budget_ms

    def signal_dbm(self) -> "int | None":
        """None unless a radio has joined the network."""
        return None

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
            self._link.report_down()
            self.address, self._reason = None, reason
            self.system.toolbox.log("Wi-Fi is down: " + reason)
            self.system.event_stream.publish(WifiDisconnected(reason))


class _RadioStation(Station):
    has_radio = True
    _backoff_ms = _FIRST_BACKOFF_MS
    _patience_ms = _FIRST_PATIENCE_MS
    # Since the link last worked for a minute.
    _rejoins = 0
    _deadline_ms = _joined_ms = _heard_ms = _silences = 0

    def __init__(
        self, system: "ActorSystem", wifi: "WifiSettings", radio: "Radio"
    ) -> None:
        super().__init__(system, wifi)
        self._radio = radio
        self._probe = GatewayProbe(self._link)
        self._link.report_down(True)
        system.on_shutdown(radio.switch_off)
        system.on_shutdown(self._probe.close)

    def receive(self, step: "Callable[[], None]") -> None:
        try:
            step()
        except (OSError, RuntimeError):  # An ESP32 raises either.
            self._back_off("radio error")
        except MemoryError:
            # A restart would leave the network, and a lost step would end the checks.
            self.start_timer("step", step, _JOINED_POLL_MS)

    def signal_dbm(self) -> "int | None":
        try:
            return self._radio.wlan.status("rssi") if self.address else None
        except (OSError, RuntimeError):
            return None  # The link has just been lost.

    def _begin(self) -> None:
        # A soft reset leaves the radio joined or joining, perhaps to another network.
        self._radio.leave()
        self.start_timer("step", self._join, _JOINING_POLL_MS)

    def _join(self) -> None:
        self._radio.switch_on()
        self._radio.wlan.connect(self._wifi.ssid, self._wifi.password)
        self._deadline_ms = self.system.toolbox.now_ms() + _ATTEMPT_MS
        self.start_timer("step", self._check_link, _JOINING_POLL_MS)

    def _check_link(self) -> None:
        now_ms = self.system.toolbox.now_ms()
        if self._radio.wlan.isconnected():
            self._backoff_ms = _FIRST_BACKOFF_MS
            self.start_timer("step", self._check_link, _JOINED_POLL_MS)
            address, _, gateway, dns_server = self._radio.wlan.ifconfig()
            if address != self.address:
                self._joined_ms = now_ms
                self._probe.ping_at_next_check()
                # MicroPython shows only one DNS server, so the router is the spare.
                self._link.report_up(address, (dns_server, gateway))
                self._report_up(address)
            self._probe.check(gateway)
            self._rejoin_if_silent(now_ms)
        elif self.address is not None:
            self._back_off("link lost")
        elif now_ms < self._deadline_ms:
            # The status is ignored: an ESP32 shows the last failure while it retries.
            self.start_timer("step", self._check_link, _JOINING_POLL_MS)
        else:
            self._back_off(self._radio.failure_reason())

    def _rejoin_if_silent(self, now_ms: int) -> None:
        """A radio may say that it is connected for hours after its link has died."""
        link = self._link
        if not link.silences or link.silences < self._silences:
            self._heard_ms = now_ms
            if now_ms - self._joined_ms > _FIRST_PATIENCE_MS:
                self._rejoins, self._patience_ms = 0, _FIRST_PATIENCE_MS
        self._silences = link.silences
        if link.has_heard:
            self._patience_ms = _FIRST_PATIENCE_MS
        if (
            link.silences >= _FEWEST_SILENCES
            and now_ms - self._heard_ms >= self._patience_ms
        ):
            # A restart holds a Pico W up, so two rejoins come first.
            if self._rejoins >= 2:
                self._radio.switch_off()
            self._rejoins += 1
            self._patience_ms = min(2 * self._patience_ms, _LONGEST_PATIENCE_MS)
            self._back_off("nothing gets through")

    def _back_off(self, reason: str) -> None:
        self._probe.close()
        self._radio.leave()
        # Up to a quarter more, so that boards do not all retry at the same moment.
        jitter_ms = self._backoff_ms * self.system.toolbox.random_bytes(1)[0] // 1024
        self.start_timer("step", self._join, self._backoff_ms + jitter_ms)
        self._backoff_ms = min(2 * self._backoff_ms, _LONGEST_BACKOFF_MS)
        self._report_down(reason)
