"""Sets the clock from a time server, and keeps it right: SNTP (RFC 4330), never blocking.

An *epoch* here is what a source says the time was when `toolbox.now_ms()` was 0. Two
sources agree if their epochs do, however far apart they were asked.
"""

from perdure._io.datagram import DatagramSocket, from_native, to_native
from perdure._io.link import link_of
from perdure.actor.dispatcher import Source
from perdure.device.clock import EARLIEST_MS, timestamp_ms
from perdure.device.rtc import LATEST_MS, set_clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem

_INTERVAL_MS = 3_600_000
# How long a reply may take, which also limits the error to half as much.
_REPLY_MS = 2000
# So many tries come `_REPLY_MS` apart, and then the pauses double from 16 s.
_QUICK_TRIES = 3
_LONGEST_PAUSE_WHILE_UNSET_MS = 128_000
_SMALLEST_STEP_MS = 50
_LARGEST_DRIFT_MS = 60_000
_DAY_MS = 86_400_000
_SECONDS_FROM_1900_TO_2025 = 3_944_678_400


class SntpClient(Source):
    """A source of the system while it waits for a reply, and only then has a socket."""

    _socket: "Any" = None
    _alarm: "Any" = None
    # Called when the quick tries have failed.
    on_problem: "Any" = None
    _problem = ""
    _is_waiting_for_link = False
    # Tries since the last good reply. `_turn` chooses among the server's addresses.
    _tries = _turn = _least_pause_ms = 0
    # The epoch that is believed, and one that contradicts it.
    _epoch_ms: "int | None" = None
    _rival_ms: "int | None" = None

    def __init__(self, system: "ActorSystem", server: str) -> None:
        self._system = system
        self._host, _, port = server.partition(":")
        self._port = int(port or 123)
        self._link = link_of(system)
        self._link.prepare_for(self._host)
        self._link.listeners.append(self._on_link_change)
        # A clock that is set can wait 1 to 5 minutes, so that a fleet does not ask at once.
        delay_ms = 60_000 + 940 * system.toolbox.random_bytes(1)[0]
        self._ask_after(delay_ms if timestamp_ms(system) else 0)

    def before_sleep(self, ms: "int | None") -> None:
        """Ask now if this wake is the hour's last, as no wake remembers the one before."""
        now_ms = timestamp_ms(self._system)
        if now_ms and not (self._tries or self._epoch_ms):
            woke_ms = now_ms - self._system.toolbox.now_ms()
            if ms is None or woke_ms // _INTERVAL_MS != (now_ms + ms) // _INTERVAL_MS:
                self._ask_after(0)

    def is_asking(self) -> bool:
        """Whether a try is under way, or only the link or a short pause holds one up."""
        return bool(self._alarm.due_ms <= self._system.toolbox.now_ms() + _REPLY_MS)

    def is_expected(self) -> bool:
        """Whether the clock may soon be set: false once the quick tries have failed."""
        return not self._problem

    def _ask_after(self, ms: int) -> None:
        self._set_alarm(max(ms, self._least_pause_ms), SntpClient._ask)

    def _set_alarm(self, ms: int, call: "Any") -> None:
        scheduler = self._system.scheduler
        alarm, self._alarm = self._alarm, scheduler.after(ms, call, self)
        scheduler.cancel(alarm)

    def _on_link_change(self) -> None:
        if self._is_waiting_for_link:
            self._set_alarm(0, SntpClient._ask)

    def _ask(self) -> None:
        self._is_waiting_for_link = not self._link.is_up
        if not (self._is_waiting_for_link or self._system.is_finished):
            self._tries += 1
            self._system.when_done(self._link.look_up(self._host), self._send)

    def _send(self, addresses: "list[str]", error: object) -> None:
        system = self._system
        if system.is_finished:
            return
        if error:
            self._tries = max(self._tries, _QUICK_TRIES)  # A look-up has its own.
            return self._fail(str(error))
        self._set_alarm(_REPLY_MS, SntpClient._time_out)
        self._close()
        self._server = addresses[self._turn % len(addresses)], self._port
        # Version 4, as a client. The server echoes the random transmit time, which nobody
        # can guess who has not seen the request.
        self._request = b"\x23" + bytes(39) + system.toolbox.random_bytes(8)
        self._sent_ms = system.toolbox.now_ms()
        try:
            self._socket = DatagramSocket(system)
            system.add_source(self)
            self._socket.send(self._request, to_native(*self._server))
        except OSError:
            pass  # To the timeout, this is a lost datagram.

    def _time_out(self) -> None:
        if self._system.is_finished:
            return self._close()
        # If this side was stalled, a reply is waiting, though too old to use.
        if not self.poll():
            self._link.note_silence()
            self._fail("no answer")

    def poll(self) -> bool:
        received = self._socket and self._socket.receive(48)
        if not received:
            return False
        reply, source = received
        if from_native(source) != self._server or reply[24:32] != self._request[40:]:
            return False
        now_ms = self._system.toolbox.now_ms()
        self._link.note_heard()
        problem = self._take(reply, now_ms)
        if problem:
            self._fail(problem)
        else:
            self._ask_after(_INTERVAL_MS + 1000 * self._request[40])
            self._close()
            self._tries, self._problem = 0, ""
        # The dispatcher skips the source after one that has removed itself.
        return True

    def _take(self, reply: bytes, now_ms: int) -> "str | None":
        """Correct the clock by this reply, or say why not."""
        if len(reply) < 48 or reply[0] & 0x3F not in (0x1C, 0x24):  # Server, 3 or 4.
            return "not a time server's answer"
        if not reply[1] and reply[12:16] in (b"RATE", b"DENY", b"RSTR"):
            # A kiss-o'-death. Each one doubles the pause, for the rest of this boot.
            self._tries = max(self._tries, _QUICK_TRIES)
            self._least_pause_ms = min(2 * self._least_pause_ms or 64_000, _DAY_MS)
            return "it refuses, with " + reply[12:16].decode()
        # No leap indicator or stratum, or a root delay or dispersion of 16 s or more.
        distance_s = reply[4] << 8 | reply[5] | reply[8] << 8 | reply[9]
        if reply[0] >= 0xC0 or not 0 < reply[1] < 16 or distance_s > 15:
            return "it does not know the time"
        sent_ms, trip_ms = _ms_of(reply[40:]), now_ms - self._sent_ms
        if not any(reply[40:]) or sent_ms >= LATEST_MS:
            return "its time is nonsense"
        if trip_ms > _REPLY_MS:
            return "no answer"
        held_ms = sent_ms - _ms_of(reply[32:40])
        error_ms = (trip_ms - held_ms if 0 < held_ms < trip_ms else trip_ms) // 2
        epoch_ms = sent_ms + error_ms - now_ms
        system = self._system
        clock_ms = timestamp_ms(system)
        clocks_epoch_ms = clock_ms and clock_ms - system.toolbox.now_ms()
        if not self._is_credible(epoch_ms, clocks_epoch_ms or epoch_ms, now_ms):
            return "its time is far from this clock's"
        step_ms = abs(epoch_ms - (clocks_epoch_ms or 0))
        if step_ms > error_ms + _SMALLEST_STEP_MS:
            set_clock(system, min(epoch_ms + system.toolbox.now_ms(), LATEST_MS - 1))
            self._link.report_change()
            if step_ms > _LARGEST_DRIFT_MS:
                system.toolbox.log("the clock is set, by " + self._host)
        return None

    def _is_credible(self, epoch_ms: int, clocks_epoch_ms: int, now_ms: int) -> bool:
        """A jump must be repeated for as long as the old time was, up to a day."""
        if self._epoch_ms is None:
            self._epoch_ms = clocks_epoch_ms
            self._believed_since_ms = self._confirmed_ms = now_ms
        if abs(epoch_ms - self._epoch_ms) > _LARGEST_DRIFT_MS:
            if abs(epoch_ms - (self._rival_ms or 0)) > _LARGEST_DRIFT_MS:
                self._rival_ms, self._rival_since_ms = epoch_ms, now_ms
                return False
            stood_ms = self._confirmed_ms - self._believed_since_ms
            if now_ms - self._rival_since_ms < min(stood_ms, _DAY_MS):
                return False
            self._believed_since_ms = self._rival_since_ms
        self._epoch_ms, self._rival_ms, self._confirmed_ms = epoch_ms, None, now_ms
        return True

    def _fail(self, problem: str) -> None:
        system, tries = self._system, self._tries
        if tries < _QUICK_TRIES:
            self._ask_after(max(self._sent_ms + _REPLY_MS - system.toolbox.now_ms(), 0))
        else:
            pause_ms = min(16_000 << min(tries - _QUICK_TRIES, 8), _INTERVAL_MS)
            if not timestamp_ms(system):
                pause_ms = min(pause_ms, _LONGEST_PAUSE_WHILE_UNSET_MS)
            self._ask_after(pause_ms)
        self._close()
        self._turn += 1
        if tries >= _QUICK_TRIES and problem != self._problem:
            self._problem = problem
            system.toolbox.log("time server %s: %s" % (self._host, problem))
            if self.on_problem:
                self.on_problem()

    def _close(self) -> None:
        if self._socket:
            self._system.remove_source(self)
            self._socket.close()
            self._socket = None


def _ms_of(timestamp: bytes) -> int:
    """Since 1970. NTP's seconds wrap in 2036, so this takes the first match from 2025 on."""
    since_2025 = int.from_bytes(timestamp, "big") - (_SECONDS_FROM_1900_TO_2025 << 32)
    return EARLIEST_MS + (since_2025 % (1 << 64) * 1000 >> 32)
