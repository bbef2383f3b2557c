"""The boards that a name or a pattern means, and the messages to and from them."""

import copy
import difflib
import queue
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from perdure.device.schema import RULES
from perdure.device.sections import MqttSettings, NatsSettings
from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME, Settings
from perdure.management.protocol import HELLO, SESSION_END
from perdure_tools.errors import CommandError
from perdure_tools.keys import KEY_FILES, keys_in
from perdure_tools.management.roster import Roster
from perdure_tools.management.servers import Server, connect_to
from perdure_tools.settings import read_settings

MAX_BOARDS = 2000
# A roll call ends when no new board has answered for so long.
_ROLL_CALL_SECONDS = 1.5
_MAX_UNREAD = 256
_NAME_AT = 35
_MAX_NAME_BYTES = 64


@dataclass(frozen=True)
class Hello:
    """Nothing in it is proved, until a session has been opened."""

    version: int
    standing: int
    key_id: bytes
    chip_id: bytes
    boot_id: bytes
    challenge: bytes
    name: str


def read_hello(message: bytes) -> Hello | None:
    # A later release may add more after a zero.
    name = message[_NAME_AT:].partition(b"\0")[0]
    if message[:1] != HELLO or not 0 < len(name) <= _MAX_NAME_BYTES:
        return None
    ids = message[3:7], message[7:15], message[15:19], message[19:_NAME_AT]
    try:
        return Hello(message[1], message[2], *ids, name.decode())
    except UnicodeError:
        return None


# A board's hellos, and the messages of its session.
Inbox = queue.Queue[Hello | bytes]


def is_pattern(text: str) -> bool:
    return any(sign in text for sign in "*?[")


class Fleet:
    """Connects in a `with` statement. `also` is another address at which boards may be."""

    def __init__(
        self, folder: Path, wanted: Sequence[str], also: str | None = None
    ) -> None:
        self.folder, self.wanted = folder, list(wanted)
        self.settings = _managed_settings(folder)
        self.keys = {key.id: key for key in keys_in(folder)}
        if not self.keys:
            raise CommandError(
                f"there is no private key, {KEY_FILES}, in {folder.absolute()}. Copy it "
                "from the computer on which `perdure keygen` ran, under that name."
            )
        self.roster = Roster(folder)
        self.is_closed = threading.Event()
        # Of all messages, in both directions.
        self.bytes_sent = self.bytes_received = 0
        self._also = also
        self._servers: list[Server] = []
        self._lock = threading.Lock()
        # The latest from each board, even if the server had stored it.
        self._hellos: dict[str, Hello] = {}
        self._newcomer_at, self._has_called_roll = 0.0, False
        self._inboxes: dict[str | bytes, Inbox] = {}

    def __enter__(self) -> Self:
        names = None if self.has_pattern else self.wanted
        try:
            for settings in self._ways_in():
                self._servers.append(
                    connect_to(settings, self.folder, names, self._receive)
                )
        except BaseException as error:
            self.__exit__()
            lacks_secrets = not (self.folder / SECRETS_FILE_NAME).exists()
            if lacks_secrets and isinstance(error, CommandError):
                if "authoriz" in str(error).lower() or "password" in str(error):
                    raise CommandError(f"{error}. The app has no {SECRETS_FILE_NAME}.")
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.is_closed.set()
        for server in self._servers:
            server.close()

    @property
    def has_pattern(self) -> bool:
        return any(map(is_pattern, self.wanted))

    @property
    def connections(self) -> int:
        return sum(server.connections for server in self._servers)

    @property
    def url(self) -> str:
        return self._servers[0].url

    def discover(self) -> list[str]:
        """The names that are wanted, and those of the app's boards that match."""
        if self.has_pattern and not self._has_called_roll:
            self._has_called_roll = True
            for server in self._servers:
                server.call_roll()
            self._newcomer_at = time.monotonic()
            while time.monotonic() < self._newcomer_at + _ROLL_CALL_SECONDS:
                time.sleep(0.05)
        for pattern in filter(is_pattern, self.wanted):
            if not any(_matches(name, pattern) for name in self.members()):
                raise CommandError(self._why_none(pattern))
        return self.members()

    def members(self) -> list[str]:
        """As they are known by now."""
        with self._lock:
            hellos = dict(self._hellos)
        foreign = {name for name in hellos if hellos[name].key_id not in self.keys}
        ours = {*self.roster.names(), *hellos} - foreign
        names = {n for n in ours if any(_matches(n, each) for each in self.wanted)}
        return sorted(names.union(n for n in self.wanted if not is_pattern(n)))

    def is_known(self, name: str) -> bool:
        return name in self._hellos or name in self.roster.names()

    def why_unknown(self, name: str) -> str:
        with self._lock:
            known = sorted({*self._hellos, *self.roster.names()})
        close = difflib.get_close_matches(name, known, 3, 0.4)
        advice = (
            f"Did you mean {' or '.join(close)}?"
            if close
            else "A board needs one deploy over USB after `perdure keygen`. If it still "
            "has another address, give that with --via."
        )
        return f"no board named {name} has been heard at {self.url}. {advice}"

    def forget(self, name: str) -> None:
        self.roster.forget(name)
        for server in self._servers:
            server.forget(name)

    def send(self, name: str, message: bytes, is_lasting: bool = False) -> None:
        with self._lock:
            self.bytes_sent += len(message)
        for server in self._servers:
            server.send(name, message, is_lasting)

    def deliver_to(self, inbox: Inbox, key: str | bytes) -> None:
        """`key` is a board's name or a session's id. An inbox has one of each."""
        with self._lock:
            self._inboxes = {
                other: each
                for other, each in self._inboxes.items()
                if each is not inbox or type(other) is not type(key)
            } | {key: inbox}

    def _receive(self, message: bytes, is_stored: bool) -> None:
        hello = read_hello(message)
        with self._lock:
            if hello and hello.name not in self._hellos:
                if len(self._hellos) == MAX_BOARDS:
                    return
                self._newcomer_at = time.monotonic()
            if hello:
                self._hellos[hello.name] = hello
            inbox = self._inboxes.get(hello.name if hello else message[1:SESSION_END])
            self.bytes_received += len(message) * bool(inbox or hello)
        if inbox and not is_stored and inbox.qsize() < _MAX_UNREAD:
            inbox.put(hello or message)

    def _ways_in(self) -> list[Settings]:
        """Both kinds of server, if the app has both, since a board may lack the first."""
        own, ways = self.settings, []
        if own.mqtt:
            ways.append(_only(mqtt=own.mqtt))
        if own.nats:
            ways.append(_only(nats=own.nats))
        if self._also:
            if not RULES["mqtt"]["broker"](self._also):
                mqtt = copy.copy(own.mqtt or MqttSettings())
                mqtt.broker = self._also
                ways.insert(0, _only(mqtt=mqtt))
            elif not RULES["nats"]["servers"]([self._also]):
                nats = copy.copy(own.nats or NatsSettings())
                nats.servers = [self._also]
                ways.insert(0, _only(nats=nats))
            else:
                raise CommandError(
                    "--via takes an address such as mqtt://192.168.1.5 or "
                    "nats://host:4222, without a user or password"
                )
        if not ways:
            raise CommandError(
                f'{self.folder / FILE_NAME} has no "mqtt" or "nats" to reach boards by'
            )
        return ways

    def _why_none(self, pattern: str) -> str:
        with self._lock:
            others = sorted(name for name in self._hellos if _matches(name, pattern))
        if others:
            return (
                f"no board of this app matches {pattern}: {others[0]} has another key "
                f"than those in {self.folder.absolute()}"
            )
        return f"no board that matches {pattern} has been heard at {self.url}"


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _only(
    mqtt: MqttSettings | None = None, nats: NatsSettings | None = None
) -> Settings:
    settings = Settings()
    settings.mqtt, settings.nats = mqtt, nats
    return settings


def _managed_settings(folder: Path) -> Settings:
    if not (folder / FILE_NAME).is_file():
        raise CommandError(
            f"there is no {FILE_NAME} in {folder.absolute()}. --to needs the app's folder."
        )
    settings = read_settings(folder, to_boot=False)
    if not settings.management:
        raise CommandError(
            f'{folder / FILE_NAME} has no "management". Run `perdure keygen`, and deploy '
            "once over USB."
        )
    return settings
