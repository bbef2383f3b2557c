"""This node's side of pub/sub: its subscriptions, and the deliveries to subscribers."""

from perdure.actor.ref import ActorRef
from perdure.cluster.errors import PubSubError
from perdure.cluster.identity_lookup import TOPIC_KIND, check_key
from perdure.cluster.protocol import (
    FAILED,
    ONE_WAY,
    SUBSCRIBE,
    UNSUBSCRIBE,
    Delivery,
    Subscription,
    split_identities,
    to_wire,
)
from perdure.cluster.standby import Standby
from perdure.cluster.topic import Topic
from perdure.future import ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.scheduler import Alarm
    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key
    from perdure.future import Future

    # A subscriber: a ref, or the key of a virtual actor.
    Entry = ActorRef | Key
    # A verb, whether it is a renewal, and the identities of one request to a topic.
    Step = tuple[str, bool, list[Key]]

_MAX_SUBSCRIPTIONS = 256
_TICK_MS = 1000
_TICKS_PER_RENEWAL = 5
# After a change of topology the views may still differ, so each of these ticks renews.
_EAGER_TICKS = 3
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
    """Topics keep subscribers in RAM, so each node renews its subscriptions with them."""

    _alarm: "Alarm | None" = None
    _ticks = _eager_ticks = 0

    def __init__(self, core: "ClusterCore") -> None:
        self._core = core
        self.subscribers: dict[str, list[Any]] = {}  # Each is an `Entry`.
        # For each identity: the topic, message and deadline of its deliveries, the first
        # being under way. They are sent one at a time, or a retry could let a later one
        # overtake.
        self.deliveries: dict[Key, list[tuple[str, object, int]]] = {}
        self.standby = Standby(core, self)
        # Topic and identity -> the verb that the topic has yet to confirm.
        self._unconfirmed: dict[tuple[str, Key], str] = {}
        # The topics whose renewal is under way.
        self._renewing: dict[str, None] = {}
        # The refs whose progress through their mailboxes is being timed.
        self._timed: list[ActorRef] = []
        self._started_ms = core.system.toolbox.now_ms()

    def start(self) -> None:
        self._started_ms = self._core.system.toolbox.now_ms()
        # The standby copies from an earlier start may be outdated.
        self.standby = Standby(self._core, self)
        self.renew_soon()

    def stop(self) -> None:
        self._core.system.scheduler.cancel(self._alarm)
        self._alarm = None

    def create_topic(self, name: str) -> Topic:
        """The factory of `TOPIC_KIND`."""
        return Topic(self._core, name)

    def subscribe(self, topic: str, subscriber: object) -> "Future[None]":
        entry = _entry(topic, subscriber)
        if entry not in self.subscribers.get(topic, ()):
            self._check_room(topic)
            self.subscribers.setdefault(topic, []).append(entry)
        return self._change(topic, SUBSCRIBE, entry)

    def unsubscribe(self, topic: str, subscriber: object) -> "Future[None]":
        entry = _entry(topic, subscriber)
        self._forget(topic, entry)
        if isinstance(entry, ActorRef) and self._refs(topic):
            return ready(None)  # The topic goes on sending here, for the other refs.
        return self._change(topic, UNSUBSCRIBE, entry)

    def _check_room(self, topic: str) -> None:
        topics, max_requests = len(self.subscribers), self._core.config.max_requests
        if sum(map(len, self.subscribers.values())) == _MAX_SUBSCRIPTIONS:
            full = "%d subscriptions" % _MAX_SUBSCRIPTIONS
        # Each topic is renewed by a request, and all of them at the same moment.
        elif topic not in self.subscribers and 4 * topics >= max_requests:
            full = "%d topics, a quarter of max_requests" % topics
        else:
            return
        raise PubSubError("no room for %r: this node has %s" % (topic, full))

    def _refs(self, topic: str) -> "list[ActorRef]":
        entries = self.subscribers.get(topic, ())
        return [entry for entry in entries if isinstance(entry, ActorRef)]

    def _forget(self, topic: str, entry: "Entry") -> None:
        rest = [each for each in self.subscribers.get(topic, ()) if each != entry]
        if rest:
            self.subscribers[topic] = rest
        else:
            self.subscribers.pop(topic, None)

    def _change(self, topic: str, verb: str, entry: "Entry") -> "Future[None]":
        self.keep_ticking()
        if isinstance(entry, ActorRef):
            return self._ask(topic, Subscription(verb, True, [], 0, None))
        unconfirmed = self._unconfirmed
        unconfirmed.pop((topic, entry), None)
        if verb == SUBSCRIBE or len(unconfirmed) < _MAX_SUBSCRIPTIONS:
            unconfirmed[topic, entry] = verb
        return self._ask(topic, Subscription(verb, False, [entry], 0, None))

    def _ask(self, topic: str, subscription: Subscription) -> "Future[Any]":
        core = self._core
        if not core.mode:
            return ready(None)  # The start will send every subscription.
        asked = core.requests.start((TOPIC_KIND, topic), to_wire(subscription))

        def on_answer(unsubscribed: "list[Key] | None", error: object) -> None:
            unconfirmed = self._unconfirmed
            for key in unsubscribed or ():
                if (topic, key) not in unconfirmed:
                    self._forget(topic, key)
            if not error and not subscription.is_renewal:
                for key in subscription.identities:
                    if unconfirmed.get((topic, key)) == subscription.verb:
                        del unconfirmed[topic, key]

        if subscription.identities:
            core.system.when_done(asked, on_answer)
        return asked

    def keep_ticking(self, delay_ms: int = _TICK_MS) -> None:
        if not self._alarm:
            self._alarm = self._core.system.scheduler.after(delay_ms, self._tick, None)

    def renew_soon(self) -> None:
        """Topics may have moved, so renew every subscription now."""
        self.stop()
        self._eager_ticks = _EAGER_TICKS
        # Pending renewals may be waiting for a member that has gone.
        self._renewing.clear()
        self.keep_ticking(0)

    def _tick(self, _: None) -> None:
        core = self._core
        self._alarm = None
        has_work = self.subscribers or self._unconfirmed or self.standby.copies
        if not has_work or not core.mode or core.stopping:
            return
        self.keep_ticking()
        self._ticks += 1
        if self._eager_ticks or not self._ticks % _TICKS_PER_RENEWAL:
            self._eager_ticks = max(self._eager_ticks - 1, 0)
            if core.joined:
                self.standby.review()
            topics = {topic: None for topic, _ in self._unconfirmed}
            for topic in self.subscribers:
                topics[topic] = None
            for topic in sorted(topics):
                self._renew(topic)

    def _renew(self, topic: str) -> None:
        """Renew what the topic has confirmed, and then ask again for what it has not."""
        for ref in self._refs(topic):
            if not ref.is_alive():
                self.unsubscribe(topic, ref)
        if topic in self._renewing:
            return
        confirmed = [
            entry
            for entry in self.subscribers.get(topic, ())
            if type(entry) is tuple and (topic, entry) not in self._unconfirmed
        ]
        steps = [(SUBSCRIBE, True, part) for part in split_identities(confirmed)]
        unconfirmed = sorted(self._unconfirmed.items())
        for verb in SUBSCRIBE, UNSUBSCRIBE:
            keys = [key for (t, key), v in unconfirmed if t == topic and v == verb]
            steps += [(verb, False, part) for part in split_identities(keys) if part]
        self._renewing[topic] = None
        try:
            self._renew_next((topic, steps))
        except MemoryError:
            self._renewing.pop(topic, None)
            raise

    def _renew_next(self, renewal: "tuple[str, list[Step]]") -> None:
        """Send one request of a renewal, without the keys that have changed meanwhile."""
        topic, steps = renewal
        system = self._core.system
        verb, is_renewal, keys = steps[0]
        if is_renewal:
            keys = [key for key in keys if key in self.subscribers.get(topic, ())]
        else:
            keys = [key for key in keys if self._unconfirmed.get((topic, key)) == verb]
        has_refs = is_renewal and bool(self._refs(topic))

        def go_on(*_: object) -> None:
            if len(steps) > 1:
                system.scheduler.after(0, self._renew_next, (topic, steps[1:]))
            else:
                self._renewing.pop(topic, None)

        if has_refs or keys:
            age_ms = min(system.toolbox.now_ms() - self._started_ms, _MAX_AGE_MS)
            mark = True if is_renewal and keys else None
            subscription = Subscription(verb, has_refs, keys, age_ms, mark)
            system.when_done(self._ask(topic, subscription), go_on)
        else:
            go_on()

    def resubscribe(
        self, topic: str, keys: "list[Key]", then: "Callable[[bool], None]"
    ) -> None:
        """Renew other nodes' identities, and tell `then` whether the topic has them all."""
        core, parts = self._core, split_identities(keys) if keys else []
        after = core.system.scheduler.after

        def send(error: object) -> None:
            if error or not parts or not core.mode:
                then(not error and not parts)
                return
            renewal = Subscription(SUBSCRIBE, False, parts.pop(0), _MAX_AGE_MS, True)
            asked = self._ask(topic, renewal)
            core.system.when_done(asked, lambda _, error: after(0, send, error))

        after(0, send, None)

    def deliver(self, delivery: Delivery, address: "str | None") -> None:
        """Hand a topic's message, which came from `address`, to its subscribers here."""
        core, topic, identities = self._core, delivery.topic, delivery.identities
        if core.stopping or not core.mode:
            if identities and not delivery.is_forwarded:
                self._forward(delivery, address)
            if not core.mode:
                return
            identities = []
        elif delivery.replication and core.member:
            self.standby.receive(topic, delivery.replication, address)
        refs = self._refs(topic) if delivery.token == core.token else []
        for entry in refs + identities:
            try:
                # Each gets a copy of its own, as it would on another member.
                message = core.remote.decode(delivery.payload, address)
            except ValueError as error:
                self._report_failure(topic, entry, str(error))
                continue
            if not isinstance(entry, ActorRef):
                self._deliver_to_identity(topic, entry, message)
            elif entry.tell(message):
                self._report_if_slow(topic, entry)
            elif entry.is_alive():
                self._report_failure(topic, entry, "its mailbox is full")
            else:
                self._report_failure(
                    topic, entry, "it has stopped, and is unsubscribed"
                )
                self.unsubscribe(topic, entry)

    def _forward(self, delivery: Delivery, sender: "str | None") -> None:
        """Pass a delivery on to another member, since this node is leaving."""
        core = self._core
        members = core.member_list.members
        others = [members[name].address for name in sorted(members)]
        others = [sender] if sender else [x for x in others if x != core.remote.address]
        if others:
            _, topic, payload, identities, _, _, unknown = delivery
            delivery = Delivery(0, topic, payload, identities, True, None, unknown)
            core.send(others[0], delivery, core.config.subscriber_timeout_ms)

    def _deliver_to_identity(self, topic: str, key: "Key", message: object) -> None:
        core, waiting = self._core, self.deliveries.get(key, [])
        # An unreachable identity must not use up the requests of the others.
        total = sum(map(len, self.deliveries.values()))
        if waiting and total >= core.config.max_requests:
            self._report_failure(topic, key, "%d messages wait for identities" % total)
            return
        deadline_ms = core.system.toolbox.now_ms() + core.config.subscriber_timeout_ms
        waiting.append((topic, message, deadline_ms))
        if len(waiting) == 1:
            self._deliver_next(key, waiting)

    def _deliver_next(
        self, key: "Key", waiting: "list[tuple[str, object, int]]"
    ) -> None:
        core = self._core
        topic, message, deadline_ms = current = waiting[0]
        left_ms = max(deadline_ms - core.system.toolbox.now_ms(), 1)

        def on_taken(_: object, error: object) -> None:
            if not waiting or waiting[0] is not current:
                return  # A repeated call, after a shortage of heap.
            del waiting[0]
            self.deliveries.pop(key, None)
            if waiting:
                self._deliver_next(key, waiting)
            if error is not None:
                self._report_failure(topic, key, str(error))

        taken = core.requests.start(key, message, left_ms, _DELIVERY_ATTEMPTS, ONE_WAY)
        core.system.when_done(taken, on_taken)
        self.deliveries[key] = waiting

    def _report_if_slow(self, topic: str, ref: ActorRef) -> None:
        if ref in self._timed:
            return
        system, timeout_ms = self._core.system, self._core.config.subscriber_timeout_ms
        caught_up = ref.caught_up()
        if caught_up.done():
            return

        def report(_: None) -> None:
            self._report_failure(topic, ref, "it is over %d ms behind" % timeout_ms)

        def on_caught_up(*_: object) -> None:
            system.scheduler.cancel(alarm)
            self._timed.remove(ref)

        self._timed.append(ref)
        alarm = system.scheduler.after(timeout_ms, report, None)
        system.when_done(caught_up, on_caught_up)

    def _report_failure(self, topic: str, entry: "Entry", why: str) -> None:
        """Tell the topic, whose member logs it."""
        core = self._core
        who = entry.path if isinstance(entry, ActorRef) else "%r %r" % entry
        text = "%s on %r: %s" % (who, core.config.member_name or "a client", why)
        core.requests.start((TOPIC_KIND, topic), [FAILED, text])


def _entry(topic: str, subscriber: object) -> "Entry":
    check_key((TOPIC_KIND, topic))
    if isinstance(subscriber, ClusterIdentity):
        return subscriber.kind, subscriber.identity
    if not isinstance(subscriber, ActorRef):
        raise TypeError(
            "a subscriber is a ref or a ClusterIdentity, not %r" % (subscriber,)
        )
    return subscriber
