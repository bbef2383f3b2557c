"""The sessions of laptops that have the key, and their encrypted requests.

Each request can be repeated, so a laptop that gets no answer just asks again, under a
new number.
"""

import gc
import os

from perdure import codec
from perdure.crypto import HEADER_BYTES, Keyring, hmac, hmac_pads
from perdure.device.restart import restart
from perdure.management import diagnosis, files
from perdure.management.key_transport import encrypt_secret
from perdure.management.protocol import (
    ANSWER,
    BLOCK,
    CHECKSUMS,
    CLAIM,
    CLOSE,
    DAMAGED,
    DIGEST,
    DISCARD,
    FROZEN_MARK,
    KEYRING_PURPOSE,
    LIST,
    LOG,
    MAX_MESSAGE_BYTES,
    MAX_PIECE_BYTES,
    NUMBER_END,
    ON_TRIAL,
    PLACE_MAP,
    READ,
    REPLAYED,
    RESTART,
    SESSION_END,
    STATUS,
    SWITCH,
    UNKNOWN_SESSION,
    WELCOME,
    WRITE,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.management.listener import Listener

_MAX_SESSIONS = 4
# A session that is silent for so long ends, and with it any claim.
_SILENCE_MS = 20_000


class Session:
    # That of the last request. Only a higher one is answered.
    number = 0
    # False for one that only follows the log, or that would drain a battery.
    holds_awake = True
    # Of the journal's blocks, all taken at one moment.
    checksums = b""

    def __init__(self, now_ms: int) -> None:
        self.heard_ms = now_ms


class Agent:
    # The one session that may change the staged files.
    _claimant: "Session | None" = None

    def __init__(self, listener: "Listener") -> None:
        self._listener = listener
        self._now_ms = listener.toolbox.now_ms
        self._fleet_pads = hmac_pads(files.fleet_secret(listener.root))
        # Mixed with the fleet's secret, as an RP2's random bits are of unknown quality.
        secret = hmac(self._fleet_pads, os.urandom(32))
        self._encrypted_secret = encrypt_secret(listener.public_key, secret)
        # Or the large blocks would come after RSA's garbage, and split the free heap.
        gc.collect()
        name = listener.node_name
        self._keyring = Keyring([secret], KEYRING_PURPOSE, name, MAX_MESSAGE_BYTES)
        self._sessions: dict[bytes, Session] = {}
        files.keep_room()

    def has_sessions(self) -> bool:
        """Ends those that have fallen silent."""
        sessions = self._sessions
        for id in list(sessions):
            if self._now_ms() - sessions[id].heard_ms > _SILENCE_MS:
                del sessions[id]
        return bool(sessions)

    def holds_awake(self) -> bool:
        return any(each.holds_awake for each in self._sessions.values())

    def welcome(self, id: bytes) -> bytes:
        """For a session whose signature has been checked."""
        sessions = self._sessions
        if len(sessions) == _MAX_SESSIONS:
            del sessions[min(sessions, key=lambda id: sessions[id].heard_ms)]
        sessions[id] = Session(self._now_ms())
        message = WELCOME + id + self._encrypted_secret
        return message + hmac(
            self._fleet_pads, message + self._listener.node_name.encode()
        )

    def answer(self, request: bytes) -> "bytes | int":
        """A number is the cause of a refusal."""
        session = self._sessions.get(request[1:SESSION_END])
        if session is None:
            return UNKNOWN_SESSION
        try:
            body = self._keyring.unseal(request)
        except ValueError:
            body = None
        if body is None:
            return DAMAGED
        number = int.from_bytes(request[SESSION_END:NUMBER_END], "big")
        if number <= session.number:
            return REPLAYED
        session.number, session.holds_awake = number, True
        header = ANSWER + request[1:HEADER_BYTES]
        try:
            fields = codec.decode(body)
            try:
                result = self._carry_out(session, fields[0], fields[1:])
            finally:
                files.keep_room()
            return self._keyring.seal(header, codec.encode([0, result]))
        except MemoryError:
            raise
        except Exception as error:
            code = error.errno if isinstance(error, OSError) else None
            fields = [code if type(code) is int and code else -1, str(error)[:250]]
            return self._keyring.seal(header, codec.encode(fields))
        finally:
            session.heard_ms = self._now_ms()

    def _carry_out(self, session: Session, asked: int, arguments: "Any") -> object:
        listener = self._listener
        if asked == STATUS:
            return diagnosis.status(listener)
        if asked == LIST:
            return files.list_folder(*arguments)
        if asked == DIGEST:
            return [files.digest_file(path) for path in arguments]
        if asked == READ:
            return files.read_piece(*arguments)
        if asked == FROZEN_MARK:
            offset, size = arguments
            return diagnosis.frozen_mark()[offset : offset + min(size, MAX_PIECE_BYTES)]
        if asked == LOG:
            position, text = listener.console.text_from(*arguments)
            session.holds_awake = bool(text)
            return [position, text, listener.console.printed]
        if asked == CHECKSUMS:
            offset, size, is_new = arguments
            if is_new:
                session.checksums = diagnosis.journal_checksums()
            return session.checksums[offset : offset + min(size, MAX_PIECE_BYTES)]
        if asked == BLOCK:
            return diagnosis.journal_piece(*arguments)
        if asked == CLOSE:
            self._sessions = {
                id: each for id, each in self._sessions.items() if each is not session
            }
            return None
        if listener.standing == ON_TRIAL:
            raise ValueError("another update is on trial")
        if asked == CLAIM:
            return self._claim(session)
        if session is not self._claimant:
            raise ValueError("this session has not claimed the board")
        if asked == WRITE:
            return files.stage_piece(listener.root, *arguments)
        if asked == DISCARD:
            files.discard_staged(listener.root, *arguments)
        elif asked == PLACE_MAP:
            files.place_map(listener.root, *arguments)
        elif asked == SWITCH:
            files.begin_switch(listener.root)
            restart(listener.system)
        elif asked == RESTART:
            restart(listener.system)
        else:
            raise ValueError("this release knows no request %r" % (asked,))
        return None

    def _claim(self, session: Session) -> "int | None":
        """None, or else for how long the session that has the claim has been silent."""
        rival = self._claimant
        if rival and rival is not session and rival in self._sessions.values():
            return int(self._now_ms() - rival.heard_ms)
        self._claimant = session
        return None
