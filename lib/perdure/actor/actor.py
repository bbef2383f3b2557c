"""The class that users' actors extend."""

from perdure.actor.messages import Terminated, UnhandledMessage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Coroutine

    from perdure.actor.cell import Cell
    from perdure.actor.ref import ActorRef
    from perdure.actor.supervision import OneForOne
    from perdure.actor.system import ActorSystem

_MAX_BEHAVIOURS = 1024


class Actor:
    """Handles one message at a time. Subclasses need not call `__init__`.

    `ref`, `system`, `sender` and the methods below work from `pre_start` on. The
    library's own names start with `perdure_` or `_perdure`, to leave all others free.
    """

    ref: "ActorRef"
    system: "ActorSystem"
    sender: "ActorRef | None"
    # For this actor's children. None restarts them, as `OneForOne()` does.
    supervisor_strategy: "OneForOne | None" = None
    # True if its state is in `system.journal`, so it can only run where that journal is.
    perdure_persistent = False
    # True if it will stop when its child stops, as a backoff supervisor may.
    perdure_follows_child = False
    # True if it only passes its messages on to its one child, as a backoff supervisor does.
    perdure_forwards = False
    # The same as `ref`, which a subclass might assign to by mistake.
    _perdure_cell: "Cell | None" = None

    def receive(self, message: "Any") -> None:
        self.unhandled(message)

    def pre_start(self) -> None:
        """Runs before the first message. An exception here stops the actor."""

    def post_stop(self) -> None:
        """Runs once the children have stopped."""

    def pre_restart(self, error: BaseException) -> None:
        """Runs on the instance that failed. Stops the children, then `post_stop`."""
        for child in cell_of(self).children():
            self.unwatch(child)
            self.system.stop(child)
        self.post_stop()

    def post_restart(self, error: BaseException) -> None:
        """Runs on the new instance, and calls `pre_start`."""
        self.pre_start()

    def reply(self, message: object) -> bool:
        """Tell the current message's sender. Without one, it is a dead letter."""
        sender = self.sender
        if sender is None:
            self.system.event_stream.dead_letter(message, self.ref, None)
            return False
        return sender.tell(message, self.ref)

    def unhandled(self, message: object) -> None:
        """Publish `message` as an `UnhandledMessage`, and log its type."""
        if isinstance(message, Terminated):
            what = "did not handle the Terminated of %s" % message.ref.path
            self.system.log(self.ref, what)
        else:
            what = "did not handle a message"
            self.system.event_stream._log_sparingly(self.ref, what, message)
        if not isinstance(message, UnhandledMessage):
            event = UnhandledMessage(message, self.sender, self.ref)
            self.system.event_stream._publish_undelivered(event)

    def spawn(
        self,
        factory: "Callable[[], Actor]",
        name: "str | None" = None,
        mailbox_size: int = 1024,
    ) -> "ActorRef":
        """Start a child, which this actor supervises."""
        return cell_of(self).spawn(factory, name, mailbox_size)

    def stop(self) -> None:
        """Stop after the current message."""
        cell_of(self).system.stop(self.ref)

    def watch(self, ref: "ActorRef") -> "ActorRef":
        """Receive one `Terminated` when `ref` has stopped. Returns `ref`."""
        cell_of(self).watch(ref)
        return ref

    def unwatch(self, ref: "ActorRef") -> None:
        """Receive no `Terminated` for `ref`, even if it is already queued."""
        cell_of(self).unwatch(ref)

    def become(self, behaviour: "Callable[[Any], object]", push: bool = False) -> None:
        """Handle the next messages with `behaviour`. With `push`, `unbecome` returns
        to the current behaviour rather than to the one before it."""
        cell = cell_of(self)
        if not callable(behaviour):
            raise TypeError("%s cannot become %r" % (cell.path, behaviour))
        earlier = cell._behaviours = cell._behaviours or []
        if len(earlier) == _MAX_BEHAVIOURS and push:
            raise RuntimeError(
                "%s has pushed %d behaviours; is an unbecome() missing?"
                % (cell.path, _MAX_BEHAVIOURS)
            )
        replaced = self.perdure_swap(behaviour)
        if push or not earlier:
            earlier.append(replaced)

    def unbecome(self) -> None:
        """Return to the previous behaviour, at most to the initial one."""
        earlier = cell_of(self)._behaviours
        if earlier:
            self.perdure_swap(earlier.pop())

    def stash(self) -> None:
        """Set the current message aside until `unstash_all`."""
        cell_of(self).stash()

    def unstash_all(self) -> None:
        """Put the stashed messages back at the front of the mailbox, in order."""
        cell_of(self).unstash_all()

    def start_timer(
        self,
        key: object,
        message: object,
        delay_ms: int,
        repeat: bool = False,
        fixed_rate: bool = False,
    ) -> None:
        """Receive `message` after `delay_ms`, replacing any timer with this key.

        With `repeat` it comes again `delay_ms` after each time. With `fixed_rate` it
        repeats at multiples of `delay_ms` from the start, and makes up for missed ones.
        """
        cell_of(self).start_timer(key, message, delay_ms, repeat, fixed_rate)

    def cancel_timer(self, key: object) -> None:
        """The timer's message will not arrive, even if it is already queued."""
        cell_of(self).cancel_timer(key)

    def run_async(
        self,
        coroutine: "Coroutine[Any, Any, object]",
        timeout_ms: int = 5000,
        tag: object = None,
    ) -> None:
        """Run an asyncio coroutine, and receive its value or a `Failure`, with the
        current `sender`. With a `tag`, the message is `(tag, outcome)`.

        The timeout cancels it. So does a restart or a stop, and then no message comes.
        """
        try:
            cell = cell_of(self)
            cell.system._coroutine_source().start(cell, coroutine, timeout_ms, tag)
        except Exception:
            if hasattr(coroutine, "throw"):
                coroutine.close()  # Or CPython would warn that it was never awaited.
            raise

    # Hooks for the library's own subclasses, such as `PersistentActor`. Unlike the hooks
    # above, they run whatever an app overrides.

    def perdure_prepare(self) -> None:
        """Runs first on each instance."""
        cell_of(self).behaviour = self.receive

    def perdure_start(self) -> None:
        """Runs after `pre_start` or `post_restart`."""
        cell_of(self).mark_started()

    def perdure_resume(self) -> None:
        """Runs when the pause that `Cell.wait_for_heap` began is over. Must not raise."""

    if TYPE_CHECKING:  # An actor that calls `Cell.accept_urgent` provides it.

        def perdure_urgent(self, message: "Any") -> object:
            """Takes urgent messages. True if it has put the message back, partly
            handled, to let timers in."""

    def perdure_busy(self) -> object:
        """Whether work is under way that stopping would lose."""
        return False

    def perdure_poisoned(self) -> None:
        """Handles a `PoisonPill`."""
        self.stop()

    def perdure_end(self) -> None:
        """Runs last on each instance, however it ended and whatever hooks it has.

        After a `MemoryError` it runs again, so it must be safe to repeat.
        """

    def perdure_swap(
        self, behaviour: "Callable[[Any], object]"
    ) -> "Callable[[Any], object]":
        """Install `behaviour`, and return the one that it replaces."""
        cell = cell_of(self)
        replaced: Callable[[Any], object] = cell.behaviour
        cell.behaviour = behaviour
        return replaced


def cell_of(actor: "Any") -> "Cell":
    """The cell in which `actor` is running."""
    cell: Cell | None = actor._perdure_cell
    if cell is None or cell.actor is not actor:
        raise RuntimeError(
            "this %s is not running: an actor works from pre_start to post_stop, "
            "not in __init__" % type(actor).__name__
        )
    return cell
