"""A local actor's mailbox, lifecycle, stash and watches, which outlive its restarts.

Asking an actor to start or stop sets a state bit at once, so that it handles no further
message. The dispatcher does the work afterwards, one step at a time, so a deep hierarchy
takes no more stack than a flat one. Each step is repeated if it runs out of heap.
"""

import collections
from builtins import len  # Or MicroPython would search all the globals for it first.

from perdure.actor.actor import Actor
from perdure.actor.messages import NO_MESSAGE, Control, Kill, PoisonPill, Terminated
from perdure.actor.ref import ActorRef, check_ms, check_returned
from perdure.actor.scheduler import Timer
from perdure.future import Future
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import Watcher
    from perdure.actor.system import ActorSystem

# A first-in, first-out queue, served with `del queue[0]`. MicroPython's deque has a
# fixed size, whereas its list grows and shrinks in place and leaves no garbage.
Queue: "Any" = list if MICROPYTHON else collections.deque

# The bits of `Cell._state`. With none set, the dispatcher takes its fast path.
IDLE = 1  # Not in the dispatcher's queue.
URGENT = 2  # `_urgent` has something.
HELD = 4  # Ordinary messages wait; urgent ones are delivered.
FAILED = 8  # Waiting for the parent's decision.
STARTING = 16  # Being started or restarted.
SUSPENDED = 32  # An ancestor has failed or is restarting.
STOPPING = 64
CLOSED = 128  # Its children have been stopped, and it can have no more.
DEAD = 256
WAITING = 512  # Paused for lack of heap, until `Shortage` retries.
STARVED = 1024  # It ran out of heap, and restarts without its parent's decision.
ENDING = 2048  # `post_stop` or `pre_restart` has begun, or must be skipped.
PAUSED = FAILED | STARTING | SUSPENDED | STOPPING | WAITING

# The results of `_handle_urgent`. PARTLY_DONE does not count against the turn's quota.
NOTHING_DONE = 0
DONE = 1
PARTLY_DONE = 2

_MAX_NAME = 255
_MAX_TIMERS = 10_000


class StashError(Exception):
    """The stash is full, or there is no message to put in it."""


def is_valid_name(name: object) -> bool:
    if type(name) is not str or not 0 < len(name) <= _MAX_NAME or name[0] == "$":
        return False
    for char in name:
        if char < " " or char == "/" or "~" < char < "\xa0":
            return False
    return True


class Cell(ActorRef):
    """One local actor. It is also the `ActorRef`, which saves an object and a call.

    `actor` is the current instance, and `behaviour` the function that takes its next
    message. `failure` is the error for which it is being restarted or stopped.
    """

    # What most actors never use has its default here and so costs them nothing.
    _children: "dict[str | int, Cell] | None" = None
    _after_children: "Callable[[Cell], None] | None" = None
    failure: "BaseException | None" = None
    _escalated_by: "Cell | None" = None
    _restart_window: "tuple[int, int] | None" = None
    _watchers: "list[Watcher] | None" = None
    # Not a set, which MicroPython corrupts if it runs out of heap as it grows.
    _watching: "dict[ActorRef, None] | None" = None
    _behaviours: "list[Callable[[Any], object]] | None" = None
    _stash: "list[Any] | None" = None
    # The calls of `run_async` are here too, since they end as timers do.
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
        # Messages and senders alternate, since an envelope for each would take heap.
        self._mailbox: list[Any] = Queue()
        self._slots = 2 * mailbox_size  # 0 once it has stopped.
        self.actor: Any = None
        self.behaviour: Any = None
        self.system = system
        self.parent = parent
        self.name = name
        self._serial = serial
        self._factory = factory

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        mailbox = self._mailbox
        if len(mailbox) >= self._slots:
            self.system.event_stream.dead_letter(message, sender, self)
            return False
        # This repeats `tell_unbounded`, since each call costs a tenth of the speed.
        # Scheduling comes first, so that a MemoryError leaves no message unseen.
        if self._state & IDLE:
            system = self.system
            system.ready.append(self)
            self._state &= ~IDLE
            if system.is_asleep:
                system.toolbox.wake()
        if message is PoisonPill or message is Kill:
            self._has_pill = True
        if MICROPYTHON:
            # Both or neither are appended: interrupt handlers run only at jumps, and a
            # list of even capacity can run out of memory only on the first.
            mailbox.append(message)
            mailbox.append(sender)
        else:
            mailbox += message, sender
        return True

    def tell_unbounded(self, message: object, sender: "ActorRef | None" = None) -> None:
        if self._state & DEAD:
            self._drop(message, sender)
            return
        if MICROPYTHON:
            self._mailbox.append(message)
            self._mailbox.append(sender)
        else:
            self._mailbox += message, sender
        self._schedule()

    def tell_urgent(self, message: object) -> None:
        if self._urgent is None or self._state & DEAD:
            self.tell_unbounded(message)
        else:
            self._urgent.append(message)
            self._state |= URGENT
            self._schedule()

    def caught_up(self, urgent: bool = False) -> "Future[bool]":
        done: Future[bool] = Future()
        marker = Control(lambda cell, done: done.set_result(True), done)
        marker.discard = lambda: done.set_result(False)
        if urgent:
            self.tell_urgent(marker)
        else:
            self.tell_unbounded(marker)
        return done

    def is_alive(self) -> bool:
        return not self._state & DEAD

    def is_stopping(self) -> bool:
        return bool(self._state & STOPPING)

    def is_paused(self) -> bool:
        """Whether it has failed, is starting or stopping, or waits for heap."""
        return bool(self._state & PAUSED)

    def has_failed(self) -> bool:
        return bool(self._state & FAILED)

    def is_full(self) -> bool:
        return len(self._mailbox) >= self._slots

    def is_idle(self) -> bool:
        """Whether it has started, and has nothing to handle or to finish."""
        return self._state == IDLE and not (self._mailbox or self.actor.perdure_busy())

    def has_timers_or_stash(self) -> bool:
        return bool(self._timers or self._stash)

    # Delivery

    def hold(self, held: object) -> None:
        """Pause or resume the mailbox. Urgent messages, `PoisonPill` and `Kill` still
        arrive."""
        if held:
            self._state |= HELD
        elif self._state & HELD:
            self._state &= ~HELD
            if self._state & IDLE and self._mailbox:
                self._schedule()

    def accept_urgent(self) -> None:
        """From now on, `tell_urgent` reaches the actor's `perdure_urgent`."""
        if self._urgent is None:
            self._urgent = Queue()

    def put_back_urgent(self, message: object) -> None:
        """Make `message` the next urgent one."""
        urgent: Any = self._urgent
        urgent.insert(0, message)
        self._state |= URGENT

    def wait_for_heap(self) -> None:
        """Handle nothing until the actor's `perdure_resume` has run, a little later."""
        self._state |= WAITING
        self.system.shortage.note()

    def put_back(self, message: object) -> None:
        """Handle the current message again when there may be heap for it."""
        # Its two slots were just given up, so this seldom needs heap itself.
        self._mailbox.insert(0, self.actor.sender)
        self._mailbox.insert(0, message)
        self.wait_for_heap()

    def deliver(self, message: "Any") -> None:
        """Hand over a message that a `Control` carried."""
        if type(message) is Control:
            message.act(self, message.subject)
        else:
            self.system.message = message
            check_returned(self.behaviour(message))

    def _schedule(self) -> None:
        if self._state & IDLE:
            try:
                self.system.ready.append(self)
            except MemoryError:
                return self.system.shortage.note()
            self._state &= ~IDLE
            self.system._wake()

    def _handle_urgent(self) -> int:
        """The dispatcher's slow path: handle one urgent message, `PoisonPill` or
        `Kill`."""
        if self._state & PAUSED:
            return NOTHING_DONE
        if self._urgent:
            if not self.system.shortage.has_headroom():
                self.wait_for_heap()
                return NOTHING_DONE
            reply = self._urgent[0]
            del self._urgent[0]
            if not self._urgent:
                self._state &= ~URGENT
            if type(reply) is Control:
                reply.act(self, reply.subject)
            elif self.actor.perdure_urgent(reply):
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

    def _drop(self, message: "Any", sender: "ActorRef | None") -> None:
        is_dead_letter = type(message) is not Control or message.reaction is not None
        if is_dead_letter or message is PoisonPill or message is Kill:
            self.system.event_stream.dead_letter(message, sender, self)
        elif message.discard:
            message.discard()

    # Stash and timers

    def stash(self) -> None:
        system = self.system
        if system.message is NO_MESSAGE:
            raise StashError(
                "%s has nothing to stash: a message is stashed once, while it is being "
                "received, and not from a hook or a persist handler" % self.path
            )
        stashed = self._stash or []
        if len(stashed) >= self._slots:
            raise StashError(
                "the stash of %s is full (mailbox_size is %d)"
                % (self.path, self._slots // 2)
            )
        stashed += system.message, self.actor.sender
        self._stash = stashed
        system.message = NO_MESSAGE

    def unstash_all(self) -> None:
        if self._stash:
            while self._stash:
                self._mailbox.insert(0, self._stash[-1])
                self._stash.pop()
            self._schedule()

    def start_timer(
        self,
        key: object,
        message: object,
        delay_ms: int,
        repeat: bool,
        fixed_rate: bool,
    ) -> None:
        repeat = repeat or fixed_rate
        check_ms("delay_ms", delay_ms, 1 if repeat else 0)
        self.cancel_timer(key)
        timers = self._timers = self._timers or {}
        if len(timers) >= _MAX_TIMERS:
            raise RuntimeError("%s already has %d timers" % (self.path, _MAX_TIMERS))
        # Stored before it starts, so that a MemoryError leaves no alarm uncancellable.
        timers[key] = Timer(self, key, message, delay_ms, repeat, fixed_rate)
        timers[key].start(delay_ms)

    def cancel_timer(self, key: object) -> None:
        if self._timers and key in self._timers:
            self._timers.pop(key).cancel()

    # Death watch

    def watch(self, target: ActorRef) -> None:
        if not isinstance(target, ActorRef):
            raise TypeError("%s can watch an actor's ref, not %r" % (self.path, target))
        watching = self._watching = self._watching or {}
        if target not in watching and target is not self:
            watching[target] = None
            try:
                target.add_watcher(self)
            except Exception:
                del watching[target]
                raise

    def unwatch(self, target: ActorRef) -> None:
        if self._watching and target in self._watching:
            del self._watching[target]
            target.remove_watcher(self)

    def add_watcher(self, watcher: "Watcher") -> None:
        if self._state & DEAD:
            watcher.watched_stopped(self)
        else:
            self._watchers = self._watchers or []
            self._watchers.append(watcher)

    def remove_watcher(self, watcher: "Watcher") -> None:
        if self._watchers and watcher in self._watchers:
            self._watchers.remove(watcher)

    def watched_stopped(self, ref: ActorRef) -> None:
        self.tell_unbounded(Control(Cell._deliver_terminated, ref), ref)

    def _deliver_terminated(self, ref: ActorRef) -> None:
        # Checked on arrival, so that `unwatch` also stops a report that is queued.
        if self._watching and ref in self._watching:
            try:
                terminated = Terminated(ref)
            except MemoryError:
                return self.put_back(self.system.message)
            del self._watching[ref]
            self.deliver(terminated)

    # Lifecycle

    def spawn(
        self, factory: "Callable[[], Actor]", name: "str | None", mailbox_size: int
    ) -> "Cell":
        system = self.system
        serial = system.next_serial()
        children = self._children or {}
        problem = None
        if not callable(factory):
            problem = "give a class or a function that makes the actor, not %r" % (
                factory,
            )
        elif type(mailbox_size) is not int or mailbox_size < 1:
            problem = "mailbox_size must be 1 or more, not %r" % (mailbox_size,)
        elif name is not None and not is_valid_name(name):
            problem = (
                "a name is 1 to %d characters, with no '/', no control characters and no "
                "'$' in front" % _MAX_NAME
            )
        elif name in children:
            problem = "%s already exists" % children[name].path
        if problem:
            raise ValueError("cannot spawn %r: %s" % (name or "an actor", problem))
        if self._state & CLOSED:
            raise RuntimeError("cannot spawn %r: %s has stopped" % (name, self.path))

        # An unnamed actor goes by its serial number, which unlike text takes no heap.
        key = name or serial
        cell = Cell(system, self, key, serial, factory, mailbox_size)
        if self._state & (FAILED | STARTING | SUSPENDED):
            cell._state |= SUSPENDED
        self._children = children
        children[key] = cell
        try:
            system.call_soon(Cell._start, cell)
        except MemoryError:
            del children[key]
            raise
        return cell

    def _start(self, restarted_by: "BaseException | None" = None) -> None:
        """Make a new instance, and run its `pre_start` or `post_restart`."""
        try:
            self.system.starting_actor = self
            actor = self._factory()
            if not isinstance(actor, Actor):
                raise TypeError("the factory gave %r, which is not an Actor" % (actor,))
            if actor._perdure_cell is None:
                for name in "ref", "sender", "system":
                    own = getattr(actor, name, None)
                    if own is not None and own is not self.system:
                        raise TypeError("an actor's %r is set by the system" % name)
            elif actor._perdure_cell.actor is actor:
                raise TypeError(
                    "the factory gave the instance that runs as "
                    + actor._perdure_cell.path
                )
            actor._perdure_cell = actor.ref = self
            actor.system = self.system
            actor.sender = None
            self.actor = actor
            actor.perdure_prepare()
            if restarted_by is None:
                check_returned(self.actor.pre_start())
            else:
                check_returned(self.actor.post_restart(restarted_by))
            actor.perdure_start()
        except BaseException as error:
            self.system.supervisor.fail_to_start(self, error)
            self._state |= ENDING
            try:
                self._end_incarnation()
            except MemoryError:
                pass  # The restart or the stop that follows does the rest.
            if not isinstance(error, Exception):
                raise
        finally:
            self._state &= ~STARTING
            self.system.starting_actor = None
        self.system.supervisor.release(self)

    def mark_started(self) -> None:
        """Note a successful start, which resets the count of restarts for lack of
        heap."""
        if self._starved_starts:
            self._starved_starts = 0

    def run_hook(self, name: str, *arguments: object) -> "type | None":
        """Call a hook whose failure is only logged. Returns that failure's class."""
        try:
            if self.actor is not None:
                check_returned(getattr(self.actor, name)(*arguments))
        except Exception as error:
            kind = type(error)
            try:
                self.system.log(self, "failed in " + name, error)
            except MemoryError:
                pass
            return kind
        return None

    def _end_incarnation(self) -> None:
        """Drop the instance, its timers and its behaviours, and unstash its messages."""
        actor = self.actor
        if actor is not None:
            self.unstash_all()
            if self._timers:
                for key in self._timers:
                    self._timers[key].cancel()
                self._timers = None
            if self._behaviours:
                self._behaviours = None
            actor.perdure_end()
            self.actor = self.behaviour = None
        self._state &= ~(HELD | ENDING)

    def children(self) -> "list[Cell]":
        """Newest first."""
        if not self._children:
            return []
        return sorted(self._children.values(), key=lambda child: -child._serial)

    def child(self, name: "str | int") -> "Cell | None":
        return self._children.get(name) if self._children else None

    def _once_children_stopped(self, step: "Callable[[Cell], None]") -> None:
        """Have `step(self)` called as soon as no child is stopping any more."""
        children: Any = self._children or ()
        for key in children:
            if children[key]._state & STOPPING:
                self._after_children = step
                return
        self.system.call_with_retry(step, self)
        if self._after_children:
            self._after_children = None

    def stop(self) -> None:
        """Stop it and its descendants, ahead of their queued messages."""
        if not self._state & STOPPING:
            self._signal_stop()
            self._state |= STOPPING

    def _signal_stop(self) -> None:
        try:
            self.system.call_with_retry(Cell._stop_children, self)
        except MemoryError:
            self.system.shortage.note()

    def _stop_children(self) -> None:
        self._state |= CLOSED
        for child in self.children():
            child.stop()
        self._once_children_stopped(Cell._finish_stopping)

    def _finish_stopping(self) -> None:
        try:
            if not self._state & ENDING:
                self._state |= ENDING
                self.run_hook("post_stop")
        finally:
            self._end_incarnation()
            self._mark_dead()

    def _mark_dead(self) -> None:
        """Leave the hierarchy, empty the mailbox and tell the watchers."""
        self._state |= DEAD
        self._slots = 0
        parent: Any = self.parent
        if parent is not None:
            if parent._children.get(self.name) is self:
                del parent._children[self.name]
            if parent._after_children:
                parent._once_children_stopped(parent._after_children)
        self.system.event_stream._replace(self, None, [])

        urgent, mailbox = self._urgent, self._mailbox
        if urgent is not None:
            while urgent:
                reply = urgent[0]
                del urgent[0]
                self._drop(reply, None)
            self._urgent = None
        while mailbox:
            message, sender = mailbox[0], mailbox[1]
            del mailbox[0]
            del mailbox[0]
            self._drop(message, sender)
        if self._watching:
            for target in list(self._watching):
                self.unwatch(target)
        while self._watchers:
            watcher = self._watchers[0]
            watcher.watched_stopped(self)
            self.remove_watcher(watcher)

    if not TYPE_CHECKING:

        # Not a property: one of those slows every attribute access on MicroPython.
        def __getattr__(self, attribute):
            if attribute != "path":
                raise AttributeError("an ActorRef has no attribute %r" % attribute)
            path, cell = "", self
            while cell is not None:
                name = cell.name
                path = ("/$%d" if type(name) is int else "/%s") % name + path
                cell = cell.parent
            return path
