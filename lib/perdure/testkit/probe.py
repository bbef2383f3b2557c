"""An actor that only remembers what it was told."""

from perdure.actor.actor import Actor
from perdure.actor.cell import Cell
from perdure.actor.messages import Control

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.ref import ActorRef
    from perdure.actor.system import ActorSystem


class Probe:
    """Give `ref` to the actor under test. `messages` and `senders` fill as it runs."""

    def __init__(self, system: "ActorSystem", name: "str | None" = None) -> None:
        self.messages: list[Any] = []
        self.senders: list[ActorRef | None] = []
        self._system = system
        self.ref = system.spawn(lambda: _Recorder(self), name, mailbox_size=1 << 20)

    def take(self) -> "list[Any]":
        """Run the system until it is idle. Return what has arrived, and forget it."""
        self._system.run_until_idle()
        messages = self.messages
        self.messages, self.senders = [], []
        return messages

    def expect(self, *expected: object) -> None:
        """Assert that exactly these have arrived. A class stands for any instance."""
        arrived = self.take()
        if len(arrived) != len(expected) or not all(map(_matches, arrived, expected)):
            raise AssertionError("expected %r, but got %r" % (list(expected), arrived))

    def watch(self, ref: "ActorRef") -> None:
        """Receive `Terminated` when `ref` stops."""
        self.ref.tell(Control(Cell.watch, ref))


def _matches(message: object, expected: object) -> bool:
    if isinstance(expected, type) and isinstance(message, expected):
        return True
    return message == expected


class _Recorder(Actor):
    def __init__(self, probe: Probe) -> None:
        self._probe = probe

    def receive(self, message: "Any") -> None:
        self._probe.messages.append(message)
        self._probe.senders.append(self.sender)
