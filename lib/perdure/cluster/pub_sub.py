"""This node's subscriptions: it repeats them to their topics, and serves them."""

from perdure.actor.ref import ActorRef
from perdure.cluster import _part
from perdure.cluster.identity_lookup import TOPIC_KIND
from perdure.cluster.keys import check_key
from perdure.cluster.placement import ONE_WAY
from perdure.future import PENDING, ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.future import Future

_MAX_SUBSCRIPTIONS = 256
_REPEAT_SECONDS = 5
# After a change of topology, while the views may still differ.
_EAGER_SECONDS = 3
# The identities in one announcement, which has to fit a request.
_MAX_ANNOUNCED_BYTES = 4000
_MAX_AGE_MS = 60_000


class ClusterIdentity:
    """A virtual actor as a subscriber. A message activates it wherever it belongs."""

    def __init__(self, kind: str, identity: str) -> None:
        check_key((kind, identity))
        self.kind = kind
        self.identity = identity


class PubSubCore:
    def __init__(self, core: "ClusterCore") -> None:
        self._core = core
        # Topic -> refs, and the keys of virtual actors.
        self.subscribers: dict[str, list[Any]] = {}
        # The announcement that is under way for each topic, and the subscribers whose
        # progress is being timed.
        self._announcing: set[str] = set()
        self._timed: list[ActorRef] = []
        self._alarm: Any = None
        self._seconds = self._eager = 0
        self._started_ms = core.system.toolbox.now_ms()

    def start(self) -> None:
        self._started_ms = self._core.system.toolbox.now_ms()
        self.announce_soon()

    def stop(self) -> None:
        if self._alarm:
            self._core.system._scheduler.cancel(self._alarm)
        self._alarm = None

    def subscribe(self, topic: str, subscriber: object) -> "Future[None]":
        entry = _entry(topic, subscriber)
        if entry not in self.subscribers.get(topic, ()):
            self._check_room(topic)
            self.subscribers.setdefault(topic, []).append(entry)
        if not self._alarm:
            self._alarm = self._core.after(1000, self._tick, None)
        return self._ask(topic, "subscribe", [entry])

    def _check_room(self, topic: str) -> None:
        topics = len(self.subscribers)
        if sum(map(len, self.subscribers.values())) == _MAX_SUBSCRIPTIONS:
            full = "%d subscriptions" % _MAX_SUBSCRIPTIONS
        # Each topic is announced by a request, and all of them at the same moment.
        elif (
            topic not in self.subscribers
            and 4 * topics >= self._core.config.max_requests
        ):
            full = "%d topics, a quarter of max_requests" % topics
        else:
            return
        errors = _part("lifecycle_errors")
        raise errors.PubSubError("no room for %r: this node has %s" % (topic, full))

    def unsubscribe(self, topic: str, subscriber: object) -> "Future[None]":
        entry = _entry(topic, subscriber)
        rest = [each for each in self.subscribers.pop(topic, ()) if each != entry]
        if rest:
            self.subscribers[topic] = rest
        if type(entry) is not tuple and any([type(each) is not tuple for each in rest]):
            return ready(None)  # The topic goes on sending here, for the other refs.
        return self._ask(topic, "unsubscribe", [entry])

    def _ask(
        self, topic: str, verb: str, entries: "list[Any]", age_ms: int = 0
    ) -> "Future[None]":
        identities = [entry for entry in entries if type(entry) is tuple]
        message = [verb, len(identities) < len(entries), identities, age_ms]
        if not self._core.mode:
            return ready(None)  # The start announces all that there is by then.
        return self._core.requests.start((TOPIC_KIND, topic), message)

    def announce_soon(self) -> None:
        self.stop()
        self._eager = _EAGER_SECONDS
        self._announcing.clear()  # Those may be waiting for a member that has gone.
        self._alarm = self._core.after(0, self._tick, None)

    def _tick(self, _: None) -> None:
        core = self._core
        self._alarm = None
        if not self.subscribers or not core.mode or core.stopping:
            return
        self._alarm = core.after(1000, self._tick, None)
        self._seconds += 1
        if self._eager or not self._seconds % _REPEAT_SECONDS:
            self._eager = max(self._eager - 1, 0)
            for topic in sorted(self.subscribers):
                self._announce(topic)

    def _announce(self, topic: str) -> None:
        for entry in self.subscribers[topic]:
            if type(entry) is not tuple and not entry._is_alive():
                self.unsubscribe(topic, entry)
        if topic in self.subscribers and topic not in self._announcing:
            self._announcing.add(topic)
            self._repeat((topic, 0))

    def _repeat(self, place: "tuple[str, int]") -> None:
        """Announce the refs, and as many identities from an index on as fit."""
        topic, start = place
        core = self._core
        entries = self.subscribers.get(topic, ())
        part = [entry for entry in entries if type(entry) is not tuple]
        keys = [entry for entry in entries if type(entry) is tuple]
        end, size = start, 0
        for key in keys[start:]:
            size += len((key[0] + key[1]).encode()) + 8
            if size > _MAX_ANNOUNCED_BYTES:
                break
            part.append(key)
            end += 1

        def done(*_: object) -> None:
            if end < len(keys):
                core.after(0, self._repeat, (topic, end))
            else:
                self._announcing.discard(topic)

        age_ms = min(core.system.toolbox.now_ms() - self._started_ms, _MAX_AGE_MS)
        asked = self._ask(topic, "subscribe", part, age_ms) if part else None
        core.when_done(asked, done)

    def deliver(self, arrival: "tuple[list[Any], str | None]") -> None:
        delivery, address = arrival
        core = self._core
        _, token, topic, payload, identities = delivery[:5]
        entries = self.subscribers.get(topic, ()) if token == core.token else ()
        refs = [entry for entry in entries if type(entry) is not tuple]
        for entry in refs + identities:
            try:
                # Each gets a copy of its own, as it would on another member.
                message = core.remote._decode(payload, address)
            except ValueError as error:
                self._report(topic, entry, str(error))
                continue
            if type(entry) is tuple:
                self._request(topic, entry, message)
            elif entry.tell(message):
                self._time(topic, entry)
            elif entry._is_alive():
                self._report(topic, entry, "its mailbox is full")
            else:
                self._report(topic, entry, "it has stopped, and is unsubscribed")
                self.unsubscribe(topic, entry)

    def _request(self, topic: str, key: "Any", message: object) -> None:
        core = self._core
        timeout_ms = core.config.subscriber_timeout_ms
        # One attempt, because a second might reach another activation.
        taken = core.requests.start(key, message, timeout_ms, 1, ONE_WAY)

        def done(_: object, error: "Exception | None") -> None:
            if error is not None:
                self._report(topic, key, str(error))

        core.when_done(taken, done)

    def _time(self, topic: str, ref: ActorRef) -> None:
        if ref in self._timed:
            return
        core = self._core
        timeout_ms = core.config.subscriber_timeout_ms
        caught_up = ref._caught_up(ref._post)
        if caught_up.poll() is PENDING:
            self._timed.append(ref)
            why = "it is over %d ms behind" % timeout_ms
            alarm = core.after(
                timeout_ms, lambda _: self._report(topic, ref, why), None
            )

            def done(*_: object) -> None:
                core.system._scheduler.cancel(alarm)
                self._timed.remove(ref)

            core.when_done(caught_up, done)

    def _report(self, topic: str, entry: "Any", why: str) -> None:
        core = self._core
        who = "%r %r" % entry if type(entry) is tuple else entry.path
        text = "%s on %r: %s" % (who, core.config.member_name or "a client", why)
        core.requests.start((TOPIC_KIND, topic), ["failed", text])


def _entry(topic: str, subscriber: object) -> "Any":
    check_key((TOPIC_KIND, topic))
    if isinstance(subscriber, ClusterIdentity):
        return subscriber.kind, subscriber.identity
    if not isinstance(subscriber, ActorRef):
        raise TypeError(
            "a subscriber is a ref or a ClusterIdentity, not %r" % (subscriber,)
        )
    return subscriber
