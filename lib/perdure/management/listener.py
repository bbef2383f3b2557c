"""All that an idle board keeps of management: it says hello, and checks a signature.

The agent, which does the work, is loaded for the holder of the key, and unloaded again.
"""

import gc
import os
import sys

from perdure._lazy import unload
from perdure.actor.actor import Actor
from perdure.device.restart import restart, restart_in_safe_mode
from perdure.management.protocol import (
    CHALLENGE_END,
    DAMAGED,
    ENTER_SAFE_MODE,
    HELLO,
    IN_SAFE_MODE,
    KNOCK,
    MAX_MESSAGE_BYTES,
    NO_HEAP,
    ON_TRIAL,
    OPEN,
    OVERSIZE,
    REFUSAL,
    REQUEST,
    RUNNING,
    SESSION_END,
    SIGNED_PREFIX,
    UNKNOWN_SESSION,
    VERSION,
    WAKE_FAILED,
    WRONG_KEY,
)
from perdure.management.signature import is_signed, key_id
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.device.settings import Settings
    from perdure.future import Future
    from perdure.management.console import Console

_gc: "Any" = gc

# The agent's code, a session and its messages.
_AGENT_BYTES = 16 * 1024
# How long a board that is about to sleep waits for the laptop that knocked.
_LINGER_MS = 5000
# A signature takes a Pico's time from the app, so after a wrong one none is checked.
_WARY_MS = 1000
_TICK_MS = 1000
# By a refusal's number. One text takes less heap than a tuple of them.
_CAUSES = ",wrong key,damaged,oversize,replayed,no heap"


class Listener(Actor):
    """A subclass uses `client`, and hands the messages that come to `take`."""

    standing = RUNNING
    is_restarting = False
    agent: "Any" = None
    _awake_until_ms = _wary_until_ms = _refusals = 0
    # Until the server has the hello of this connection.
    _greeting: "Future[Any] | None" = None

    def __init__(
        self,
        system: "Any",
        settings: "Settings",
        root: str,
        console: "Console",
        safe_mode_ms: int,
    ) -> None:
        import machine

        own: Any = settings.management
        self.chip_id: bytes = machine.unique_id()
        self.public_key: str = own["public_key"]
        self.node_name = str(settings.node_name)
        self.client = system.mqtt or system.nats
        self.settings = settings
        self.root = root
        self.console = console
        self.toolbox = system.toolbox
        self._boot_id = os.urandom(4)
        self._challenge = os.urandom(16)
        # When safe mode ends, unless a laptop is at work.
        self.safe_until_ms = safe_mode_ms
        if safe_mode_ms:
            self.standing = IN_SAFE_MODE
        system.management = self
        system.system_guardian.spawn(lambda: self, "management", 8)
        # Put there by the script that stands in for boot.py while an update is tried.
        guard: Any = sys.modules.get("_perdure_trial")
        if guard and guard.is_on_trial:
            from perdure.management.trial import Trial

            Trial(system, self, guard)

    if TYPE_CHECKING:

        def transmit(self, message: bytes) -> None:
            raise NotImplementedError

        def greet(self) -> None:
            """Say hello unasked, and set `_greeting`."""
            raise NotImplementedError

    def holds_awake(self) -> object:
        """Whether a sleep has to wait, however long that takes."""
        if self.is_restarting or self.standing == ON_TRIAL:
            return True
        return self.agent and self.agent.holds_awake()

    def is_greeting(self) -> bool:
        """Whether a sleep should wait while it can, so that a laptop gets its chance."""
        if self.toolbox.now_ms() < self._awake_until_ms:
            return True
        return not (self.client.error or self._greeting and self._greeting.done())

    def note_failed_wake(self) -> None:
        self.standing = WAKE_FAILED

    def hello(self) -> bytes:
        chip_id = (bytes(8) + self.chip_id)[-8:]
        ids = key_id(self.public_key) + chip_id + self._boot_id + self._challenge
        return HELLO + bytes((VERSION, self.standing)) + ids + self.node_name.encode()

    def take(self, message: bytes) -> None:
        """Anyone who can use the server may have sent it."""
        if self.is_restarting:
            return
        if message[:1] == ENTER_SAFE_MODE:
            # It is the last way in, and a signature needs a few blocks of 512 bytes.
            self.system.shortage.spend_reserve()
        try:
            reply = self._reply_to(message)
        except MemoryError:
            self.system.shortage.spend_reserve()
            reply = NO_HEAP
        try:
            if isinstance(reply, int):
                self._note_refusal(reply)
                reply = REFUSAL + message[1:SESSION_END] + bytes((reply,))
            if reply:
                self.transmit(reply)
        except MemoryError:
            pass  # The laptop asks again.
        self.tick()

    def tick(self) -> None:
        """Drop an agent that has no session left, and end safe mode on time."""
        if self.agent and self.agent.has_sessions():
            pass
        elif self.safe_until_ms:
            if self.toolbox.now_ms() >= self.safe_until_ms:
                restart(self.system)
        else:
            self.agent = None
            unload("perdure.management", "agent diagnosis files key_transport trial")
            unload("perdure", "crypto")
            return
        self.start_timer("tick", self.tick, _TICK_MS)

    def _reply_to(self, message: bytes) -> "bytes | int":
        """A number is the cause of a refusal."""
        kind, now_ms = message[:1], self.toolbox.now_ms()
        if len(message) > MAX_MESSAGE_BYTES:
            return OVERSIZE
        if kind == REQUEST:
            return self.agent.answer(message) if self.agent else UNKNOWN_SESSION
        if kind == KNOCK:
            self._awake_until_ms = now_ms + _LINGER_MS
            return self.hello()
        if kind != OPEN and kind != ENTER_SAFE_MODE:
            return DAMAGED
        if message[SESSION_END:CHALLENGE_END] != self._challenge:
            return self.hello()  # It is a recording, or another laptop was quicker.
        if now_ms < self._wary_until_ms:
            return b""
        content = SIGNED_PREFIX + message[:CHALLENGE_END] + self.node_name.encode()
        if not is_signed(self.public_key, content, message[CHALLENGE_END:]):
            self._wary_until_ms = self.toolbox.now_ms() + _WARY_MS
            return WRONG_KEY
        self._challenge, self._awake_until_ms = os.urandom(16), 0
        if kind == ENTER_SAFE_MODE:
            restart_in_safe_mode(self.system, self.root)
            return b""
        if not self.agent:
            if MICROPYTHON:
                # A load that fails half way would leave its names in the heap for good.
                gc.collect()
                if _gc.mem_free() < _AGENT_BYTES:
                    return NO_HEAP
            from perdure.management.agent import Agent

            self.agent = Agent(self)
        welcome: bytes = self.agent.welcome(message[1:SESSION_END])
        return welcome

    def _note_refusal(self, cause: int) -> None:
        """Log the 1st, 2nd, 4th and so on. Each boot leaves sessions unknown."""
        count = self._refusals = self._refusals + (cause != UNKNOWN_SESSION)
        if cause != UNKNOWN_SESSION and not count & count - 1:
            text = "management refuses a request: %s (%d so far)"
            self.toolbox.log(text % (_CAUSES.split(",")[cause], count))
