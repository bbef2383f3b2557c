"""The read side: which ids there are, and their events, for others than the writer."""

from perdure.actor.messages import Failure, Terminated
from perdure.actor.ref import ActorRef
from perdure.future import Future
from perdure.persistence.extension import check_id, extension_of
from perdure.persistence.lanes import Reply, ask_store
from perdure.persistence.protocol import journal_call
from perdure.persistence.reader import FETCH, Reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.actor.system import ActorSystem
    from perdure.persistence.extension import Task


class CaughtUp:
    """Sent once by `follow`, when it has delivered all that was stored."""

    def __init__(self, persistence_id: str, sequence_nr: int) -> None:
        self.persistence_id = persistence_id
        self.sequence_nr = sequence_nr


def persistence_ids(system: "ActorSystem") -> "Future[list[str]]":
    """Every id that has stored an event, sorted."""
    request = journal_call("", Reply(), "persistence_ids")
    return Future(_value_of(ask_store(extension_of(system).journal_actor, request)))


def _value_of(job: "Future[Any]") -> "Generator[Any, None, Any]":
    return (yield from job).value


def follow(
    system: "ActorSystem",
    persistence_id: str,
    subscriber: ActorRef,
    from_sequence_nr: int = 1,
    live: bool = True,
) -> ActorRef:
    """Tell `subscriber` each stored event as a `PersistentRepr`, then `CaughtUp`, and
    with `live` each new event. If the journal fails, or events are deleted before
    their turn, `Failure` ends the stream.

    It goes no faster than the subscriber. Stop the returned actor to cancel.
    """
    check_id(persistence_id, "follow()")
    extension_of(system)
    if not isinstance(subscriber, ActorRef):
        raise TypeError("follow() needs a subscriber's ref, not %r" % (subscriber,))
    follower = _Follower(persistence_id, max(0, from_sequence_nr - 1), subscriber, live)
    # The same instance after a restart, so that it goes on where it was.
    return system.system_guardian.spawn(lambda: follower, None, 1024)


class _Follower(Reader):
    batch_size = 16

    def __init__(
        self, persistence_id: str, offset: int, subscriber: ActorRef, live: bool
    ) -> None:
        super().__init__(persistence_id, offset)
        self._subscriber = subscriber
        self._live = live
        self._caught_up = False
        self._told_nr = offset  # Ahead of `offset`, from which a restart reads again.

    def pre_start(self) -> None:
        self.watch(self._subscriber)
        super().pre_start()
        self._fetch()

    def receive(self, message: "Any") -> None:
        if type(message) is Terminated:
            self.stop()
        else:
            super().receive(message)

    def _on_fetched(self) -> None:
        batch, self._batch = self._batch, []
        for event in batch:
            if event.sequence_nr > self._told_nr:
                self._subscriber.tell_unbounded(event, self.ref)
                self._told_nr = event.sequence_nr
        if batch:
            # A full journal may delete events that this has yet to read. From now on
            # that is an error, rather than a gap.
            self._whole = True
            task = self._once_handled(batch[-1].sequence_nr)
            self._run(task, "follow " + repr(self.persistence_id))
        elif not self._caught_up:
            self._subscriber.tell_unbounded(
                CaughtUp(self.persistence_id, self.offset), self.ref
            )
            self._caught_up = True
            if not self._live:
                self.stop()

    def _once_handled(self, sequence_nr: int) -> "Task":
        handled = yield from self._subscriber.caught_up()
        if handled and self.ref.is_alive():
            self.offset = sequence_nr
            self.ref.tell_unbounded(FETCH)
            yield from self._watermark.trim()

    def _on_fetch_failed(self, error: Exception) -> None:
        self.system.log(self.ref, "could not follow %r" % self.persistence_id, error)
        self._subscriber.tell_unbounded(Failure(error), self.ref)
        self.stop()
