"""Keeps each topic's virtual subscribers on two members, so that they outlast either.

The node that subscribed an identity may be long gone. So a topic's member copies its
identities to the member that is next in line for the topic, its standby. When the topic
moves, whoever has a copy subscribes them at its new place.
"""

from perdure.cluster.identity_lookup import TOPIC_KIND, rendezvous
from perdure.cluster.protocol import (
    Delivery,
    Replication,
    parse,
    split_identities,
    to_wire,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.membership import Member
    from perdure.cluster.pub_sub import PubSubCore

# Five minutes of reviews. By then the topic must have another standby, so the copy is
# dropped.
_MAX_UNRENEWED_REVIEWS = 60
# A standby that has crashed never sends a receipt.
_RECEIPT_MS = 1000


class Copy:
    """The identities of `topic`, as the member with the id `host` had them."""

    # In the host's own copy: the member that has the other copy.
    standby: "Member | None" = None
    unrenewed_reviews = 0
    is_moving = False

    def __init__(self, topic: str, host: str) -> None:
        self.topic = topic
        self.host = host
        self.identities: list[Key] = []


class Standby:
    """The copies on this member: of its own topics, and of those it stands by for."""

    def __init__(self, core: "ClusterCore", pub_sub: "PubSubCore") -> None:
        self._core = core
        self._pub_sub = pub_sub
        self.copies: dict[tuple[str, str], Copy] = {}  # By topic and host.
        # What to call at each receipt that is awaited, by its number.
        self._receipts: dict[int, Callable[[], object]] = {}

    def identities_left_by(self, topic: str) -> "list[Key]":
        """What an earlier activation of the topic has left on this member."""
        copy = self.copies.get((topic, self._own_id()))
        return copy.identities if copy else []

    def save(
        self, topic: str, identities: "list[Key]", then: "Callable[[], object]"
    ) -> None:
        """Replicate a local topic's identities. Calls `then` once the standby has
        them."""
        system, place = self._core.system, (topic, self._own_id())
        self._pub_sub.keep_ticking()
        copy = self.copies.setdefault(place, Copy(*place))
        known = len(copy.identities)
        has_grown = identities[:known] == copy.identities
        copy.identities = identities
        receipt = system.next_serial()
        self._share(copy, known if has_grown else 0, receipt)
        if not identities:
            del self.copies[place]
        wait_ms = _RECEIPT_MS if copy.standby else 0
        system.scheduler.after(wait_ms, self._on_receipt, receipt)
        self._receipts[receipt] = then

    def receive(self, topic: str, fields: "list[Any]", address: "str | None") -> None:
        """Handle a part of a copy, or the receipt for one."""
        part = parse(Replication, 5, fields)
        self._pub_sub.keep_ticking()
        if part.host is None:
            self._on_receipt(part.receipt)
            return
        self._store(topic, part)
        if part.receipt:
            self._tell(
                address, topic, Replication(part.receipt, None, None, None, None)
            )

    def review(self) -> None:
        """Called every five seconds, and each second after a change of members."""
        expiry_s = self._core.config.heartbeat_expiry_ms // 1000
        for place in sorted(self.copies):
            copy = self.copies[place]
            if self._has_moved(copy):
                continue
            if copy.host == self._own_id():
                self._share(copy, 0)
                continue
            copy.unrenewed_reviews += 1
            if copy.unrenewed_reviews > max(_MAX_UNRENEWED_REVIEWS, expiry_s):
                del self.copies[place]
        self._hand_over_some()

    def _own_id(self) -> str:
        return self._core.member.id if self._core.member else ""

    def _on_receipt(self, receipt: int) -> None:
        if receipt in self._receipts:
            self._receipts.pop(receipt)()

    def _store(self, topic: str, part: Replication) -> None:
        place, limit = (topic, part.host), 2 * self._core.config.max_activations
        if not part.total:
            self.copies.pop(place, None)
        elif place in self.copies or len(self.copies) < limit:
            copy = self.copies.setdefault(place, Copy(*place))
            kept, end = copy.identities, part.start + len(part.identities)
            merged = kept[: part.start] + part.identities + kept[end:]
            copy.identities = merged[: part.total]
            copy.unrenewed_reviews = 0
        else:
            self._core.warn("no room to stand by for the topic %r" % topic)

    def _has_moved(self, copy: Copy) -> bool:
        lookup = self._core.identity_lookup
        owner = lookup.get((TOPIC_KIND, copy.topic))
        return not owner or lookup.member_of(owner).id != copy.host

    def _share(self, copy: Copy, start: int, receipt: int = 0) -> None:
        """Send the standby the identities from `start`, or a new standby all of them."""
        members = self._core.member_list.members
        names = self._core.identity_lookup.names_offering(TOPIC_KIND)
        others = [name for name in names if members[name].id != copy.host]
        former, name = copy.standby, rendezvous(TOPIC_KIND, copy.topic, others)
        standby = copy.standby = members[name] if name else None
        is_same = former and standby and former.id == standby.id
        if standby:
            self._send(standby, copy, copy.identities, start if is_same else 0, receipt)
        if former and not is_same and former.name in members:
            if members[former.name].id == former.id:
                self._send(former, copy, [], 0, 0)

    def _send(
        self, to: "Member", copy: Copy, keys: "list[Key]", start: int, receipt: int
    ) -> None:
        for part in split_identities(keys[start:]):
            end = start + len(part)
            wanted = receipt if end == len(keys) else 0
            message = Replication(wanted, copy.host, start, len(keys), part)
            self._tell(to.address, copy.topic, message)
            start = end

    def _tell(self, address: "str | None", topic: str, message: Replication) -> None:
        # A delivery to nobody.
        delivery = Delivery(0, topic, b"", [], False, to_wire(message), None)
        self._core.send(address, delivery, self._core.config.subscriber_timeout_ms)

    def _hand_over_some(self) -> None:
        """Hand over a few moved topics, as there may be more of them than
        `max_requests`."""
        copies = [self.copies[place] for place in sorted(self.copies)]
        room = max(self._core.config.max_requests // 8, 1)
        room -= len([copy for copy in copies if copy.is_moving])
        for copy in copies:
            if room > 0 and not copy.is_moving and self._has_moved(copy):
                room -= 1
                self._hand_over(copy)

    def _hand_over(self, copy: Copy) -> None:
        """Subscribe the identities at the topic's new place, and then drop the copy."""
        identities = copy.identities

        def done(has_arrived: bool) -> None:
            copy.is_moving = False
            if has_arrived and self._core.joined:
                if copy.identities is identities and self._has_moved(copy):
                    self.copies.pop((copy.topic, copy.host), None)
                self._hand_over_some()

        self._pub_sub.resubscribe(copy.topic, identities, done)
        copy.is_moving = True
