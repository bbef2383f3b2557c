"""A local actor's mailbox and bookkeeping, which outlive its restarts."""

from builtins import len  # Or MicroPython would search all the globals for it first.

from perdure.actor.messages import Control, Kill, PoisonPill
from perdure.actor.ref import ActorRef, check_returned
from perdure.future import Future
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.actor import Actor
    from perdure.actor.system import ActorSystem
    from perdure.actor.timers import Timer

# A first-in, first-out queue, served with `del queue[0]`. MicroPython's deque has a
# fixed size, whereas its list grows and shrinks in place and leaves no garbage.
Queue: "type[list[Any]]" = list if MICROPYTHON else __import__("collections").deque

# The bits of `Cell._state`. With none set, the dispatcher takes its fast path.
IDLE = 1  # Not in the dispatcher's queue.
URGENT = 2  # `_urgent` has something.
HELD = 4  # The mailbox waits, while `_urgent` is still served.
FAILED = 8  # Waiting for the parent's decision.
STARTING = 16  # Being started or restarted.
SUSPENDED = 32  # An ancestor has failed or is restarting.
STOPPING = 64
CLOSED = 128  # Its children have been stopped, and it can have no more.
DEAD = 256
WAITING = 512  # For heap. The shortage's next round lets it go on.
STARVED = 1024  # It failed for want of heap, and starts again whatever its parent says.
ENDING = 2048  # The instance's last hook has run.
PAUSED = FAILED | STARTING | SUSPENDED | STOPPING | WAITING

# What `_attend` did. Work that the clock cut short does not count against the turn.
NOTHING_DONE = 0
DONE = 1
PARTLY_DONE = 2


class Cell(ActorRef):
    """It is its own ref, which saves an object per actor and a hop per message."""

    # What most actors never use has its default here and so costs them nothing.
    _children: "dict[str | int, Cell] | None" = None
    _after_children: "Callable[[Cell], None] | None" = None
    _failure: "BaseException | None" = None
    _escalated_by: "Cell | None" = None
    _restart_window: "tuple[int, int] | None" = None
    _watchers: "list[Cell] | None" = None
    # Not a set, which MicroPython corrupts if it runs out of heap as it grows.
    _watching: "dict[Cell, None] | None" = None
    _behaviours: "list[Callable[[Any], object]] | None" = None
    _stash: "list[Any] | None" = None
    _timers: "dict[object, Timer] | None" = None
    _urgent: "list[Any] | None" = None
    _has_pill = False
    _starved_starts = 0

    def __init__(
        self,
        system: "ActorSystem",
        parent: "Cell | None",
        name: "str | int",
        serial: int,
        factory: "Callable[[], Actor]",
        mailbox_size: int,
    ) -> None:
        # Exactly ten attributes: an eleventh makes MicroPython grow every cell.
        self._state = IDLE | STARTING
        self._mailbox = Queue()  # Message, sender, message, sender: no envelopes.
        self._slots = 2 * mailbox_size
        self._actor: Any = None
        self._behaviour: Any = None
        self._system = system
        self._parent = parent
        self._name = name
        self._serial = serial
        self._factory = factory

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        mailbox = self._mailbox
        if len(mailbox) >= self._slots:
            self._system.event_stream._dead_letter(message, sender, self)
            return False
        # `_post` and `_schedule` again, inline: each call costs a tenth of the speed.
        # Scheduling comes first, so that a MemoryError leaves no message unseen.
        if self._state & IDLE:
            system = self._system
            system._ready.append(self)
            self._state &= ~IDLE
            if system._asleep:
                system.toolbox.wake()
        if message is PoisonPill or message is Kill:
            self._has_pill = True
        if MICROPYTHON:
            # Nothing parts the two: interrupt handlers run only at jumps, and a list
            # of even capacity can run out of memory only on the first.
            mailbox.append(message)
            mailbox.append(sender)
        else:
            mailbox += message, sender
        return True

    def _post(self, message: object, sender: "ActorRef | None" = None) -> None:
        if self._state & DEAD:
            self._drop(message, sender)
            return
        if MICROPYTHON:
            self._mailbox.append(message)
            self._mailbox.append(sender)
        else:
            self._mailbox += message, sender
        self._schedule()

    def _schedule(self) -> None:
        if self._state & IDLE:
            try:
                self._system._ready.append(self)
            except MemoryError:
                return self._system._shortage.note()
            self._state &= ~IDLE
            self._system._wake()

    def _wait_for_heap(self) -> None:
        """Handle nothing until `_perdure_resume` has been called, a little later."""
        self._state |= WAITING
        self._system._shortage.note()

    def _put_back(self, message: object) -> None:
        """Handle the current message again when there may be heap for it."""
        # Its two slots were just given up, so this seldom needs heap itself.
        self._mailbox.insert(0, self._actor.sender)
        self._mailbox.insert(0, message)
        self._wait_for_heap()

    def _answer(self, reply: object) -> None:
        if self._urgent is None or self._state & DEAD:
            self._post(reply)
        else:
            self._urgent.append(reply)
            self._state |= URGENT
            self._schedule()

    def _caught_up(self, send: "Callable[[object], None]") -> "Future[bool]":
        done: Future[bool] = Future()
        marker = Control(lambda cell, done: done.set_result(True), done)
        marker.discard = lambda: done.set_result(False)
        send(marker)
        return done

    def _is_alive(self) -> bool:
        return not self._state & DEAD

    def _drop(self, message: "Any", sender: "ActorRef | None") -> None:
        is_letter = type(message) is not Control or message.reaction is not None
        if is_letter or message is PoisonPill or message is Kill:
            self._system.event_stream._dead_letter(message, sender, self)
        elif message.discard:
            message.discard()

    def _deliver(self, message: "Any") -> None:
        """Hand over a message that a `Control` carried."""
        if type(message) is Control:
            message.act(self, message.subject)
        else:
            self._system._message = message
            check_returned(self._behaviour(message))

    def _attend(self) -> int:
        """The dispatcher's slow path: do one thing, if there is any."""
        if self._state & PAUSED:
            return NOTHING_DONE
        if self._urgent:
            if not self._system._shortage.has_headroom():
                self._wait_for_heap()
                return NOTHING_DONE
            reply = self._urgent[0]
            del self._urgent[0]
            if not self._urgent:
                self._state &= ~URGENT
            if type(reply) is Control:
                reply.act(self, reply.subject)
            elif self._actor._perdure_urgent(reply):
                return PARTLY_DONE
            return DONE
        if self._state & HELD and self._has_pill:
            # As in Pekko, these two are never held back with the commands.
            for at in range(0, len(self._mailbox), 2):
                message = self._mailbox[at]
                if message is PoisonPill or message is Kill:
                    del self._mailbox[at]
                    del self._mailbox[at]
                    message.act(self, None)
                    return DONE
            self._has_pill = False
        return NOTHING_DONE

    if not TYPE_CHECKING:

        # Not a property: one of those slows every attribute access on MicroPython.
        def __getattr__(self, attribute):
            if attribute != "path":
                raise AttributeError("an ActorRef has no attribute %r" % attribute)
            path, cell = "", self
            while cell is not None:
                name = cell._name
                path = ("/$%d" if type(name) is int else "/%s") % name + path
                cell = cell._parent
            return path
