"""Keeps each topic's virtual subscribers on two members, so that they outlast either.

The node that subscribed an identity may be long gone. So a topic's member copies its
identities to the member that is next in line for the topic, its standby. When the topic
moves, whoever has a copy subscribes them at its new place.
"""

from perdure.cluster.identity_lookup import TOPIC_KIND, rendezvous
from perdure.cluster.placement import DELIVERY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.member_list import Member
    from perdure.cluster.pub_sub import PubSubCore

# Five minutes of them. A copy that its topic no longer renews has another standby.
_MAX_UNRENEWED_REVIEWS = 60
# A standby that has crashed, or is of an older release, never sends a receipt.
_RECEIPT_MS = 1000


class Copy:
    """The identities of `topic`, as the member with the id `host` had them."""

    # On the host itself: who else has them.
    standby: "Member | None" = None
    unrenewed = 0
    is_moving = False

    def __init__(self, topic: str, host: str) -> None:
        self.topic = topic
        self.host = host
        self.identities: list[Key] = []


class Standby:
    def __init__(self, pub_sub: "PubSubCore") -> None:
        self._pub_sub = pub_sub
        self._core = pub_sub._core
        self.copies: dict[tuple[str, str], Copy] = {}
        # What to call at each receipt that is awaited, by its number.
        self._receipts: dict[int, Callable[[], object]] = {}

    def own(self, topic: str) -> "list[Key]":
        """What an earlier activation of the topic has left on this member."""
        member: Any = self._core.member
        copy = self.copies.get((topic, member.id))
        return copy.identities if copy else []

    def save(
        self, topic: str, identities: "list[Key]", then: "Callable[[], object]"
    ) -> None:
        """For a topic on this member. Calls `then` once the standby has the change."""
        core = self._core
        member: Any = core.member
        place = topic, member.id
        copy = self.copies.setdefault(place, Copy(topic, member.id))
        known = len(copy.identities)
        has_grown = identities[:known] == copy.identities
        copy.identities = identities
        number = core.system.next_serial()
        self._share(copy, known if has_grown else 0, number)
        if not identities:
            del self.copies[place]
        core.after(_RECEIPT_MS if copy.standby else 0, self._received, number)
        self._receipts[number] = then

    def _received(self, number: int) -> None:
        if number in self._receipts:
            self._receipts.pop(number)()

    def receive(self, topic: str, fields: "list[Any]", address: "str | None") -> None:
        """A part of a copy, or the receipt for one."""
        number = fields[0]
        if len(fields) == 1:
            self._received(number)
            return
        self._store(topic, *fields[1:5])
        if number:
            self._tell(address, topic, [number])

    def _store(
        self, topic: str, host: str, start: int, total: int, part: "list[Key]"
    ) -> None:
        place, limit = (topic, host), 2 * self._core.config.max_activations
        if not total:
            self.copies.pop(place, None)
        elif place in self.copies or len(self.copies) < limit:
            copy = self.copies.setdefault(place, Copy(topic, host))
            kept = copy.identities
            copy.identities = (kept[:start] + part + kept[start + len(part) :])[:total]
            copy.unrenewed = 0
        else:
            self._core.warn("no room to stand by for the topic %r" % topic)

    def review(self) -> None:
        """Called every five seconds, and each second after a change of members."""
        member: Any = self._core.member
        for place in sorted(self.copies):
            copy = self.copies[place]
            if self._has_moved(copy):
                continue
            if copy.host == member.id:
                self._share(copy, 0)
                continue
            copy.unrenewed += 1
            patience = self._core.config.heartbeat_expiry_ms // 1000
            if copy.unrenewed > max(_MAX_UNRENEWED_REVIEWS, patience):
                del self.copies[place]
        self._hand_over_some()

    def _has_moved(self, copy: Copy) -> bool:
        core = self._core
        owner = core.identity_lookup.get((TOPIC_KIND, copy.topic))
        return not owner or core.member_of(owner).id != copy.host

    def _share(self, copy: Copy, start: int, receipt: int = 0) -> None:
        members = self._core.member_list.members
        others = [
            name
            for name in members
            if members[name].id != copy.host and TOPIC_KIND in members[name].kinds
        ]
        former = copy.standby
        name = rendezvous(TOPIC_KIND, copy.topic, others)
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
        for part in self._pub_sub.parts(keys[start:]) or [[]]:
            end = start + len(part)
            number = receipt if end == len(keys) else 0
            self._tell(
                to.address, copy.topic, [number, copy.host, start, len(keys), part]
            )
            start = end

    def _tell(self, address: "str | None", topic: str, fields: "list[Any]") -> None:
        # A delivery to nobody, which a release without standbys ignores.
        message = [DELIVERY, 0, topic, b"", [], False, fields]
        self._core.send(address, message, self._core.config.subscriber_timeout_ms)

    def _hand_over_some(self) -> None:
        """A few at a time, as a member may have more topics than room for requests."""
        copies = [self.copies[place] for place in sorted(self.copies)]
        room = max(self._core.config.max_requests // 8, 1)
        room -= len([copy for copy in copies if copy.is_moving])
        for copy in copies:
            if room > 0 and not copy.is_moving and self._has_moved(copy):
                room -= 1
                self._hand_over(copy)

    def _hand_over(self, copy: Copy) -> None:
        identities = copy.identities

        def done(has_arrived: bool) -> None:
            copy.is_moving = False
            if has_arrived and self._core.joined:
                if copy.identities is identities and self._has_moved(copy):
                    self.copies.pop((copy.topic, copy.host), None)
                self._hand_over_some()

        self._pub_sub.repeat(copy.topic, identities, done)
        copy.is_moving = True
