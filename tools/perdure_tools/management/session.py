"""One board's hellos, and a signed and encrypted session with it."""

import contextlib
import hmac
import itertools
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from perdure import codec
from perdure.crypto import HEADER_BYTES, Keyring
from perdure.management import protocol
from perdure.management.protocol import KEY_BYTES, NUMBER_END, SESSION_END
from perdure_tools.background import in_background
from perdure_tools.errors import CommandError
from perdure_tools.keys import Key
from perdure_tools.management.fleet import Fleet, Hello, Inbox

# A board ends a session after 20 s of silence.
SILENCE_SECONDS = 15
_FIRST_RETRY_SECONDS = 1.5
_LONGEST_RETRY_SECONDS = 5
_KNOCK_SECONDS = 4
_POLL_SECONDS = 0.25
# Of one request, before its cause is reported.
_MOST_REFUSALS = 4
_REFUSALS = {
    protocol.WRONG_KEY: "refuses the signature: it has another key",
    protocol.DAMAGED: "refuses a piece that arrives damaged each time",
    protocol.OVERSIZE: "refuses an oversize piece",
}


class SessionLost(Exception):
    """The board has restarted or fallen silent. What it had stored is still there."""


class Cancelled(Exception):
    """The command is ending."""


class Away(CommandError):
    """The board has not answered in time."""


class NoHeap(CommandError):
    pass


class Refused(CommandError):
    """`errno` is that of the board's OSError, or -1."""

    def __init__(self, text: str, errno: int) -> None:
        super().__init__(text)
        self.errno = errno


class Session:
    """With `trusts`, it takes a board for the app's although that cannot prove it."""

    def __init__(self, fleet: Fleet, name: str, trusts: bool = False) -> None:
        self.fleet, self.name = fleet, name
        # The latest that this command has had from the board itself.
        self.hello: Hello | None = None
        self._trusts = trusts
        self._inbox: Inbox = queue.Queue()
        self._turn = threading.RLock()
        # That of the boot with which the latest session was opened.
        self.boot_id = self._id = b""
        self._keyring: Keyring | None = None
        self._numbers = itertools.count(1)
        self._asked_at = 0.0
        fleet.deliver_to(self._inbox, name)

    def await_hello(
        self, deadline: float, accepts: Callable[[Hello], bool] = lambda _: True
    ) -> Hello:
        """Knocks until the board says a hello that suits, or raises `Away`."""
        connections, knocks = self.fleet.connections, 0
        while (left_s := deadline - time.monotonic()) > 0:
            if connections != self.fleet.connections:
                connections, knocks = self.fleet.connections, 0
            # The broker keeps the 1st, 2nd, 4th and so on. One could go to a board that
            # is just shutting down, and all would be too many for one that sleeps a day.
            knocks += 1
            self.fleet.send(self.name, protocol.KNOCK, not knocks & knocks - 1)
            end = time.monotonic() + min(left_s, _KNOCK_SECONDS)
            while (left_s := end - time.monotonic()) > 0:
                for message in self._messages(min(left_s, _POLL_SECONDS)):
                    if isinstance(message, Hello):
                        if accepts(message):
                            return message
                        # It has used that knock up, and may be about to restart.
                        end, knocks = min(end, time.monotonic() + 1), 0
        if self.fleet.is_known(self.name):
            raise Away(
                f"{self.name} does not answer at {self.fleet.url}. It is asleep, or "
                "away. If it still has another address, give that with --via."
            )
        raise Away(self.fleet.why_unknown(self.name))

    def open(self, hello: Hello) -> None:
        """Raises `SessionLost` if the board falls silent."""
        with self._turn:
            self._keyring = None
            for message in self._sign_and_send(protocol.OPEN, hello):
                if message[:1] == protocol.WELCOME and self._accept_welcome(message):
                    self.fleet.roster.note(self.name)
                    return

    def request_safe_mode(self, hello: Hello) -> None:
        """Returns once the board has restarted, or fallen silent to do so."""
        with contextlib.suppress(SessionLost):
            for _ in self._sign_and_send(protocol.ENTER_SAFE_MODE, hello):
                pass

    def ask(self, *request: object, silence_s: float = SILENCE_SECONDS) -> Any:
        with self._turn:
            if self._keyring is None:
                raise SessionLost
            try:
                return self._ask(self._keyring, codec.encode(list(request)), silence_s)
            except SessionLost:
                self._keyring = None
                raise
            finally:
                self._asked_at = time.monotonic()

    def forget_session(self) -> None:
        self._keyring = None

    def close(self) -> None:
        """Frees the board's heap and any claim now, if the message arrives."""
        # Not in its turn, and so with a keyring of its own and a number above any other.
        if self._keyring:
            self._keyring = None
            body = codec.encode([protocol.CLOSE])
            self._send(self._new_keyring(), (1 << 32) - 1, body)

    @contextlib.contextmanager
    def kept_alive(self, *request: object) -> Iterator[None]:
        """Repeats a request whenever the laptop has been busy with something else."""

        def keep(done: threading.Event) -> None:
            while not done.wait(1):
                if time.monotonic() > self._asked_at + _LONGEST_RETRY_SECONDS:
                    # The next real request finds out what is wrong.
                    with contextlib.suppress(SessionLost, Cancelled, CommandError):
                        self.ask(*request)

        with in_background(keep):
            yield

    def _sign_and_send(self, kind: bytes, hello: Hello) -> Iterator[bytes]:
        """Yields the board's answers, and signs again for each new challenge."""
        self._key, self.boot_id = self._key_for(hello), hello.boot_id
        refusals, challenge = 0, b""
        for wait_s in _waits(SILENCE_SECONDS):
            if hello.challenge != challenge:
                # A new id too, or a signature that was held back could open a finished
                # session again, for its recorded requests.
                challenge, self._id = hello.challenge, secrets.token_bytes(16)
                self.fleet.deliver_to(self._inbox, self._id)
            head = kind + self._id + challenge
            content = protocol.SIGNED_PREFIX + head + self.name.encode()
            self.fleet.send(self.name, head + self._key.sign(content))
            for message in self._messages(wait_s):
                if not isinstance(message, Hello):
                    refusals += self._count_refusal(message, refusals)
                    yield message
                elif message.boot_id != self.boot_id:
                    raise SessionLost
                elif message.challenge != hello.challenge:
                    hello = message
                    break
        raise SessionLost

    def _key_for(self, hello: Hello) -> Key:
        if hello.version != protocol.VERSION:
            raise CommandError(f"{self.name} runs a later Perdure. Update this one.")
        if hello.key_id not in self.fleet.keys:
            raise CommandError(
                f"wrong key: {self.name} obeys only perdure-key-{hello.key_id.hex()}.pem, "
                f"which is not in {self.fleet.folder.absolute()}"
            )
        return self.fleet.keys[hello.key_id]

    def _accept_welcome(self, message: bytes) -> bool:
        end = SESSION_END + KEY_BYTES
        if message[1:SESSION_END] != self._id:
            return False
        try:
            self._secret = self._key.decrypt(message[SESSION_END:end])
        except ValueError:
            return False
        content = message[:end] + self.name.encode()
        proof = hmac.digest(self._key.fleet_secret, content, "sha256")
        if not (self._trusts or hmac.compare_digest(proof, message[end : end + 32])):
            raise CommandError(
                f"{self.name} cannot prove that it is one of the app's boards. If it was "
                "set up without the private key, and is yours, `perdure deploy --to "
                "NAME --trust` gives it the proof."
            )
        self._keyring, self._asked_at = self._new_keyring(), time.monotonic()
        return True

    def _new_keyring(self) -> Keyring:
        purpose, limit = protocol.KEYRING_PURPOSE, protocol.MAX_MESSAGE_BYTES
        return Keyring([self._secret], purpose, self.name, limit)

    def _send(self, keyring: Keyring, number: int, body: bytes) -> None:
        header = protocol.REQUEST + self._id + number.to_bytes(4)
        self.fleet.send(
            self.name, keyring.seal(header.ljust(HEADER_BYTES, b"\0"), body)
        )

    def _ask(self, keyring: Keyring, body: bytes, silence_s: float) -> Any:
        sent, refusals = [], 0
        for wait_s in _waits(silence_s):
            sent.append(next(self._numbers))
            self._send(keyring, sent[-1], body)
            for message in self._messages(wait_s):
                if isinstance(message, Hello):
                    if message.boot_id != self.boot_id:
                        raise SessionLost
                elif self._count_refusal(message, refusals):
                    refusals += 1
                    time.sleep(_POLL_SECONDS * refusals)
                    break
                elif message[:1] == protocol.ANSWER:
                    number = int.from_bytes(message[SESSION_END:NUMBER_END])
                    is_ours = message[1:SESSION_END] == self._id and number in sent
                    if is_ours and (answer := keyring.unseal(message)):
                        return self._result_in(bytes(answer))
        raise SessionLost

    def _result_in(self, answer: bytes) -> Any:
        errno, result = codec.decode(answer)[:2]
        if errno:
            raise Refused(f"{self.name} refuses: {result}", errno)
        return result

    def _count_refusal(self, message: bytes, earlier: int) -> bool:
        """Raises if it ends the session, or is one too many."""
        if (
            message[:SESSION_END] != protocol.REFUSAL + self._id
            or not message[SESSION_END:]
        ):
            return False
        cause = message[SESSION_END]
        if cause == protocol.UNKNOWN_SESSION:
            raise SessionLost
        is_last = earlier + 1 == _MOST_REFUSALS
        if cause == protocol.NO_HEAP and is_last:
            raise NoHeap(
                f"{self.name} has too little heap left to answer. With --safe-mode it "
                "stops its app meanwhile."
            )
        if cause in _REFUSALS and is_last:
            raise CommandError(f"{self.name} {_REFUSALS[cause]}")
        return cause == protocol.NO_HEAP or cause in _REFUSALS

    def _messages(self, seconds: float) -> Iterator[Hello | bytes]:
        end = time.monotonic() + seconds
        while (left_s := end - time.monotonic()) > 0:
            if self.fleet.is_closed.is_set():
                raise Cancelled
            try:
                message = self._inbox.get(timeout=min(left_s, _POLL_SECONDS))
            except queue.Empty:
                continue
            if isinstance(message, Hello):
                self._note(message)
            yield message

    def _note(self, hello: Hello) -> None:
        if self.hello and self.hello.chip_id != hello.chip_id:
            chips = " and ".join(
                each.chip_id.lstrip(b"\0").hex() for each in (self.hello, hello)
            )
            raise CommandError(
                f"two boards are named {self.name}, with the chips {chips}. Switch one "
                "off, and give it another name over USB."
            )
        self.hello = hello


def _waits(seconds: float) -> Iterator[float]:
    """How long to wait for each try, until `seconds` have passed."""
    end, wait_s = time.monotonic() + seconds, _FIRST_RETRY_SECONDS
    while (left_s := end - time.monotonic()) > 0:
        yield min(wait_s, left_s)
        wait_s = min(1.5 * wait_s, _LONGEST_RETRY_SECONDS)
