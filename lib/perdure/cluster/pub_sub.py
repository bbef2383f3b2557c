"""This node's subscriptions: it repeats them to their topics, and serves them."""

from perdure.actor.ref import ActorRef
from perdure.cluster import _part
from perdure.cluster.identity_lookup import TOPIC_KIND
from perdure.cluster.keys import check_key
from perdure.cluster.placement import DELIVERY, ONE_WAY
from perdure.future import PENDING, ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.standby import Standby
    from perdure.future import Future

_MAX_SUBSCRIPTIONS = 256
_REPEAT_SECONDS = 5
# After a change of topology, while the views may still differ.
_EAGER_SECONDS = 3
# The identities in one announcement, which has to fit a request.
_MAX_ANNOUNCED_BYTES = 4000
_MAX_AGE_MS = 60_000
# With the pauses between them, these outlast the 5 s in which an activation drains.
_DELIVERY_ATTEMPTS = 8


class ClusterIdentity:
    """A virtual actor as a subscriber. A message activates it wherever it belongs."""

    def __init__(self, kind: str, identity: str) -> None:
        check_key((kind, identity))
        self.kind = kind
        self.identity = identity


class PubSubCore:
    _standby: "Standby | None" = None

    def __init__(self, core: "ClusterCore") -> None:
        self._core = core
        # Topic -> refs, and the keys of virtual actors.
        self.subscribers: dict[str, list[Any]] = {}
        # Topic and identity -> the verb that the topic has yet to confirm.
        self._unconfirmed: dict[tuple[str, Key], str] = {}
        # The announcement that is under way for each topic, and the subscribers whose
        # progress is being timed.
        self._announcing: set[str] = set()
        self._timed: list[ActorRef] = []
        # For each identity: the topic, message and deadline of its deliveries, the first
        # being under way. They go singly, lest a retry let a later one overtake.
        self._deliveries: dict[Key, list[tuple[str, object, int]]] = {}
        self._alarm: Any = None
        self._seconds = self._eager = 0
        self._started_ms = core.system.toolbox.now_ms()

    def start(self) -> None:
        self._started_ms = self._core.system.toolbox.now_ms()
        self._standby = None  # What an earlier start had copied may be long outdated.
        self.announce_soon()

    def stop(self) -> None:
        if self._alarm:
            self._core.system.scheduler.cancel(self._alarm)
        self._alarm = None

    def standby(self) -> "Standby":
        if self._standby is None:
            self._standby = _part("standby").Standby(self)
        self._keep_ticking()
        return self._standby

    def _keep_ticking(self) -> None:
        if not self._alarm:
            self._alarm = self._core.after(1000, self._tick, None)

    def subscribe(self, topic: str, subscriber: object) -> "Future[None]":
        entry = _entry(topic, subscriber)
        if entry not in self.subscribers.get(topic, ()):
            self._check_room(topic)
            self.subscribers.setdefault(topic, []).append(entry)
        return self._change(topic, "subscribe", entry)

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
        rest = self._forget(topic, entry)
        if type(entry) is not tuple and any([type(each) is not tuple for each in rest]):
            return ready(None)  # The topic goes on sending here, for the other refs.
        return self._change(topic, "unsubscribe", entry)

    def _forget(self, topic: str, entry: object) -> "list[Any]":
        rest = [each for each in self.subscribers.pop(topic, ()) if each != entry]
        if rest:
            self.subscribers[topic] = rest
        return rest

    def _change(self, topic: str, verb: str, entry: "Any") -> "Future[None]":
        self._keep_ticking()
        if type(entry) is not tuple:
            return self._ask(topic, [verb, True, [], 0])
        unconfirmed = self._unconfirmed
        unconfirmed.pop((topic, entry), None)
        if verb == "subscribe" or len(unconfirmed) < _MAX_SUBSCRIPTIONS:
            unconfirmed[topic, entry] = verb
        return self._ask(topic, [verb, False, [entry], 0])

    def _ask(self, topic: str, message: "list[Any]") -> "Future[Any]":
        core = self._core
        if not core.mode:
            return ready(None)  # The start announces all that there is by then.
        asked = core.requests.start((TOPIC_KIND, topic), message)

        def done(unsubscribed: "list[Key] | None", error: "Exception | None") -> None:
            unconfirmed = self._unconfirmed
            for key in unsubscribed or ():
                if (topic, key) not in unconfirmed:
                    self._forget(topic, key)
            for key in () if error or message[4:] == [True] else message[2]:
                if unconfirmed.get((topic, key)) == message[0]:
                    del unconfirmed[topic, key]

        if message[2]:
            core.when_done(asked, done)
        return asked

    def announce_soon(self) -> None:
        self.stop()
        self._eager = _EAGER_SECONDS
        self._announcing.clear()  # Those may be waiting for a member that has gone.
        self._alarm = self._core.after(0, self._tick, None)

    def _tick(self, _: None) -> None:
        core = self._core
        self._alarm = None
        standby = self._standby
        has_work = self.subscribers or self._unconfirmed or standby and standby.copies
        if not has_work or not core.mode or core.stopping:
            return
        self._alarm = core.after(1000, self._tick, None)
        self._seconds += 1
        if self._eager or not self._seconds % _REPEAT_SECONDS:
            self._eager = max(self._eager - 1, 0)
            if standby and core.joined:
                standby.review()
            topics = list(self.subscribers) + [place[0] for place in self._unconfirmed]
            for topic in sorted(set(topics)):
                self._announce(topic)

    def _announce(self, topic: str) -> None:
        for entry in self.subscribers.get(topic, ()):
            if type(entry) is not tuple and not entry.is_alive():
                self.unsubscribe(topic, entry)
        if topic in self._announcing:
            return
        self._announcing.add(topic)
        keys = [each for each in self.subscribers.get(topic, ()) if type(each) is tuple]
        settled = [key for key in keys if (topic, key) not in self._unconfirmed]
        steps = [("repeat", part) for part in self.parts(settled) or [[]]]
        places = sorted([x for x in self._unconfirmed.items() if x[0][0] == topic])
        for verb in "subscribe", "unsubscribe":
            keys = [place[1] for place, wanted in places if wanted == verb]
            steps += [(verb, part) for part in self.parts(keys)]
        self._announce_next((topic, steps))

    def _announce_next(self, rest: "tuple[str, list[tuple[str, list[Key]]]]") -> None:
        """One request at a time, each with what is still true when its turn comes."""
        topic, steps = rest
        core = self._core
        verb, keys = steps.pop(0)
        entries = self.subscribers.get(topic, ())
        age_ms = min(core.system.toolbox.now_ms() - self._started_ms, _MAX_AGE_MS)
        if verb == "repeat":
            has_refs = any([type(entry) is not tuple for entry in entries])
            keys = [key for key in keys if key in entries]
            message = ["subscribe", has_refs, keys, age_ms] + [True] * bool(keys)
        else:
            keys = [key for key in keys if self._unconfirmed.get((topic, key)) == verb]
            message = [verb, False, keys, age_ms]

        def done(*_: object) -> None:
            if steps:
                core.after(0, self._announce_next, rest)
            else:
                self._announcing.discard(topic)

        core.when_done(self._ask(topic, message) if message[1] or keys else None, done)

    def repeat(
        self, topic: str, keys: "list[Key]", then: "Callable[[bool], None]"
    ) -> None:
        """Subscribe identities for other nodes, and tell `then` if the topic has all."""
        core, parts = self._core, self.parts(keys)

        def send(error: "Exception | None") -> None:
            if error or not parts or not core.mode:
                then(not error and not parts)
                return
            message = ["subscribe", False, parts.pop(0), _MAX_AGE_MS, True]
            asked = self._ask(topic, message)
            core.when_done(asked, lambda _, error: core.after(0, send, error))

        core.after(0, send, None)

    def parts(self, keys: "list[Key]") -> "list[list[Key]]":
        """`keys` in as few lists as each fit a request."""
        parts: list[list[Key]] = []
        room = 0
        for key in keys:
            size = len((key[0] + key[1]).encode()) + 8
            if size > room:
                parts.append([])
                room = _MAX_ANNOUNCED_BYTES
            parts[-1].append(key)
            room -= size
        return parts

    def deliver(self, arrival: "tuple[list[Any], str | None]") -> None:
        delivery, address = arrival
        core = self._core
        _, token, topic, payload, identities = delivery[:5]
        is_passed_on, for_standby = (delivery[5:] + [None, None])[:2]
        if core.stopping or not core.mode:
            if identities and not is_passed_on:
                self._pass_on([DELIVERY, 0, topic, payload, identities, True], address)
            if not core.mode:
                return
            identities = []
        elif for_standby and core.member:
            self.standby().receive(topic, for_standby, address)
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
            elif entry.is_alive():
                self._report(topic, entry, "its mailbox is full")
            else:
                self._report(topic, entry, "it has stopped, and is unsubscribed")
                self.unsubscribe(topic, entry)

    def _pass_on(self, delivery: "list[Any]", sender: "str | None") -> None:
        """This node is leaving, and its identities are about to live elsewhere."""
        core = self._core
        members = core.member_list.members
        others = [members[name].address for name in sorted(members)]
        others = [sender] if sender else [x for x in others if x != core.remote.address]
        if others:
            core.send(others[0], delivery, core.config.subscriber_timeout_ms)

    def _request(self, topic: str, key: "Key", message: object) -> None:
        core = self._core
        waiting = self._deliveries.get(key, [])
        # One that is away must leave room for the rest.
        total = sum(map(len, self._deliveries.values()))
        if waiting and total >= core.config.max_requests:
            self._report(topic, key, "%d messages wait for identities" % total)
            return
        deadline_ms = core.system.toolbox.now_ms() + core.config.subscriber_timeout_ms
        waiting.append((topic, message, deadline_ms))
        if len(waiting) == 1:
            self._request_next(key, waiting)

    def _request_next(self, key: "Key", waiting: "list[Any]") -> None:
        core = self._core
        topic, message, deadline_ms = waiting[0]
        left_ms = max(deadline_ms - core.system.toolbox.now_ms(), 1)

        def done(_: object, error: "Exception | None") -> None:
            del waiting[0]
            self._deliveries.pop(key, None)
            if waiting:
                self._request_next(key, waiting)
            if error is not None:
                self._report(topic, key, str(error))

        taken = core.requests.start(key, message, left_ms, _DELIVERY_ATTEMPTS, ONE_WAY)
        # As a signal, so that a row of failures does not nest.
        core.system.call_soon(lambda _: core.when_done(taken, done), None)
        self._deliveries[key] = waiting

    def _time(self, topic: str, ref: ActorRef) -> None:
        if ref in self._timed:
            return
        core = self._core
        timeout_ms = core.config.subscriber_timeout_ms
        caught_up = ref.caught_up()
        if caught_up.poll() is PENDING:
            self._timed.append(ref)
            why = "it is over %d ms behind" % timeout_ms
            alarm = core.after(
                timeout_ms, lambda _: self._report(topic, ref, why), None
            )

            def done(*_: object) -> None:
                core.system.scheduler.cancel(alarm)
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
