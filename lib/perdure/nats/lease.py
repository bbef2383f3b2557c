"""A member's one lease: a key that the server deletes unless it is renewed."""

from binascii import hexlify

from perdure import codec
from perdure.nats.errors import NatsError
from perdure.nats.jetstream import token
from perdure.nats.provider import _once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.member_list import Member
    from perdure.future import Future
    from perdure.nats.client import NatsMessage
    from perdure.nats.provider import Steps
    from perdure.nats.roster import Roster

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_RETRY_MS = const(500)


class Lease:
    # By this member's clock, from before the last renewal set out: never too late.
    expires_ms = 0
    _rest: "Future[None] | None" = None
    _record = b""
    _sequence = 0
    _is_given_up = False

    def __init__(self, roster: "Roster", member: "Member") -> None:
        self._roster = roster
        self._member = member
        self.key = token(member.name)
        self._begin()

    def _begin(self) -> None:
        """Whatever was locked under an earlier `beat` is free from now on."""
        chance = hexlify(self._roster.core.system.toolbox.random_bytes(8))
        self.beat = self.key.encode() + b" " + chance
        self._was_held = False

    def keep(self) -> "Steps":
        roster = self._roster
        lease_ms = roster.provider._lease_ms
        while roster.running:
            sent_ms = roster.now_ms()
            rest_ms = 0
            try:
                if (yield from self._renew()):
                    self._extend(sent_ms + lease_ms)
                    roster.renewed()
                    rest_ms = sent_ms + lease_ms // 4 - roster.now_ms()
            except Exception as error:
                roster.not_renewed(error)
                rest_ms = _RETRY_MS
            if self._is_given_up:
                # That renewal overtook the first removal.
                yield from _once("leaving").remove(self)
            elif rest_ms > 0:
                self._rest = roster.pause(rest_ms)
                yield self._rest

    def hurry(self) -> None:
        if self._rest:
            self._rest.set_result(None)

    def _renew(self) -> "Steps":
        """False if it should be tried again at once."""
        roster = self._roster
        core, member = roster.core, self._member
        subject = roster.prefix + self.key
        # Unique, or an earlier try that was stored could pass for this later one.
        fields = [member.id, member.kinds, core.system.next_serial()]
        record = self.beat + b"\n" + codec.encode(fields)
        record = core.remote.signer.sign(record)
        sequence = yield from roster.leases.append(subject, record, self._sequence)
        if sequence:
            self._sequence, self._record, self._was_held = sequence, record, True
            return roster.running
        entry = yield from roster.leases.last(subject)
        if not roster.running:
            return False
        if self._was_held and not (entry and entry[1].startswith(self.beat)):
            self._extend(0)
            yield from _once("leaving").lose(self, entry and roster.read(entry[1]))
            if not roster.running:
                return False
        # Two with different keys would take the lease from each other without end.
        if entry and entry[1].startswith(self.beat[:-16]) and not roster.read(entry[1]):
            raise NatsError("%r is a member with another cluster key" % member.name)
        self._sequence = entry[0] if entry else 0
        return False

    def _extend(self, expires_ms: int) -> None:
        self.expires_ms = expires_ms
        if self._roster.lock:
            self._roster.lock.expires_ms = expires_ms

    def greet(self, question: "NatsMessage") -> None:
        """Offer to be a client's gateway."""
        roster = self._roster
        if not question.reply or question.data:
            roster.client._count("foreign question")
        elif roster.now_ms() < self.expires_ms:
            roster.client.publish(question.reply, self._record)
