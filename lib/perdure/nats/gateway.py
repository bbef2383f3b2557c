"""A client's side: it knows one member, which passes its requests on."""

from perdure.cluster.identity_lookup import STATUS_KIND, KindRegistry
from perdure.cluster.member_list import Member
from perdure.nats.errors import JetStreamError, NoResponders
from perdure.nats.namesakes import NameCheck
from perdure.nats.provider import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.identity_lookup import Key
    from perdure.future import Future
    from perdure.nats.provider import NatsProvider, Steps

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_ANSWER_MS = const(1000)
_LONGEST_PAUSE_MS = const(4000)


class Gateway(Session):
    _is_seeking = False

    def __init__(self, provider: "NatsProvider") -> None:
        super().__init__(provider)
        core = self.core
        config = core.config
        homed = {k: config.kinds[k] for k in config.kinds if k in config.homes}
        name = config.member_name
        if homed and name:
            id = "%s#%08x" % (name, core.token)
            core.member = Member(name, id, core.remote.address, sorted(homed))
            core.kind_registry = KindRegistry(homed)
            core.placement.kinds = core.kind_registry.kinds
        # Each retry is reported to the cache.
        cache: Any = self.router.cache
        cache.remove = self._doubt
        self._name_check = NameCheck(self)
        self._seek_soon()

    def stop(self, graceful: bool) -> "Future[Any] | None":
        self._name_check.stop()
        return super().stop(graceful)

    def _doubt(self, key: "Key", owner: "str | None") -> None:
        if key[0] != STATUS_KIND and key[0] not in self.core.config.homes:
            if owner in self.core.member_list.members:
                self._seek_soon()

    def _seek_soon(self) -> None:
        if not self._is_seeking:
            self._is_seeking = True
            self.spawn(self._seek)

    def _turn_to(self, member: Member) -> None:
        if self.core.joined:
            # Not as a change of members: the last one may be well, and about to reply.
            self.core.member_list.members = {member.name: member}
            self.router.cache.entries.clear()
        else:
            self.report([member])

    def _seek(self) -> "Steps":
        """The server gives the question to any one member, which spreads the clients."""
        pause_ms = 25
        while self.running:
            try:
                subject = self.subject("gateway")
                answer = yield from self.client.request(subject, b"", None, _ANSWER_MS)
                member = self.read(answer.data)
                if member is None:
                    raise ValueError("a member answered that has another cluster key")
                if self.running:
                    self._turn_to(member)
                    self.note(None)
                    self.joined.set_result(None)
                break
            except NoResponders:
                name = self.core.config.cluster_name
                if self.client._info["jetstream"]:
                    self.note(NoResponders("no member of %r is connected" % name))
                else:
                    self.note(JetStreamError("JetStream is off, so there is no member"))
            except Exception as error:
                self.note(error)
            pause_ms = min(2 * pause_ms, _LONGEST_PAUSE_MS)
            # Unevenly, lest all clients come back at the same moment.
            chance = self.core.system.toolbox.random_bytes(1)[0]
            yield self.pause(pause_ms * (256 + chance) // 512)
        self._is_seeking = False
