"""The answering side: this member's activations, and the requests that reach them."""

from perdure.actor.actor import Actor
from perdure.actor.cell import is_valid_name
from perdure.actor.messages import Control
from perdure.cluster.config import has_room
from perdure.cluster.dedup import Caller, DeduplicationCache
from perdure.cluster.errors import ClusterError
from perdure.cluster.events import ActivationTerminated
from perdure.cluster.eviction import Eviction
from perdure.cluster.identity_lookup import STATUS_KIND, rendezvous
from perdure.cluster.protocol import (
    FORWARDED,
    MAY_HAVE_RUN,
    NO_DEADLINE,
    ONE_WAY,
    REJECTED,
    RETRY,
    forwarded,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Collection

    from perdure.actor.cell import Cell
    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.protocol import Request

_SWEEP_MS = 1000
_MAILBOX_SIZE = 1024


class Activation:
    """One virtual actor on this member. It watches the actor's cell."""

    cell: "Cell"
    # When to stop waiting for it to drain, or 0 if it is not draining.
    stop_by_ms = 0
    # The sender of its newest request, until that has been answered.
    caller: "Caller | None" = None

    def __init__(self, placement: "Placement", key: "Key") -> None:
        self._placement = placement
        self.key = key
        self.used_ms = 0

    def create_actor(self) -> Actor:
        core = self._placement.core
        kind, identity = self.key
        actor = self._placement.kinds[kind].factory(identity)
        journal = core.system.journal
        if journal and not journal.shared and kind not in core.config.homes:
            if getattr(actor, "perdure_persistent", False):
                raise ClusterError(
                    "the kind %r keeps its events in this member's own journal, and they "
                    "would stay behind if it moved. Give it a home, as in homes={%r: "
                    "lambda identity: MEMBER_NAME}, or use a journal that all members "
                    "share" % (kind, kind)
                )
        return actor

    def idle_timeout_ms(self) -> "int | None":
        default_ms = self._placement.core.config.idle_timeout_ms
        return getattr(self.cell.actor, "idle_timeout_ms", default_ms)

    def is_idle(self) -> bool:
        """Whether it has answered its requests, and is not draining."""
        is_asked = self.caller and self.caller.is_alive()
        return not (self.stop_by_ms or is_asked) and self.cell.is_idle()

    def has_other_work(self) -> bool:
        """Whether it, or an actor beneath it, awaits anything but requests."""
        core, cells = self._placement.core, [self.cell]
        subscribers: list[object] = []
        for source in core.system.sources():
            subscribers += source.subscribers()
        if core.pub_sub:
            for entries in core.pub_sub.subscribers.values():
                subscribers += entries
        while cells:
            cell = cells.pop()
            if cell.has_timers_or_stash() or cell in subscribers:
                return True
            cells += cell.children()
        return False

    def drain(self) -> None:
        """Stop the actor once it has handled what is in its mailbox."""
        if not self.stop_by_ms:
            core = self._placement.core
            timeout_ms = core.config.activation_timeout_ms
            self.stop_by_ms = core.system.toolbox.now_ms() + timeout_ms
            # A PoisonPill would overtake the commands that a persistent actor holds.
            self.cell.tell_unbounded(Control(lambda cell, _: cell.stop(), None))

    def watched_stopped(self, cell: object) -> None:
        self._placement.on_stopped(self)


class Placement:
    """Activates and stops this member's virtual actors. Each start makes a new one."""

    # Set once the node is leaving, and called when the last activation has stopped.
    on_empty: "Callable[[None], object] | None" = None
    # The keys whose actors wait for a placement lock.
    claims: "Collection[Key]" = ()
    # Only with a journal, since only persistent actors can be evicted.
    eviction: "Eviction | None" = None
    _is_sweeping = False

    def __init__(self, core: "ClusterCore") -> None:
        system = core.system
        self.core = core
        self.kinds = core.kind_registry.kinds
        self.activations: dict[Key, Activation] = {}
        self.dedup = DeduplicationCache(core)
        parent: Any = system.find("/user/virtual") or system.spawn(Actor, "virtual")
        self.parent: Cell = parent
        if system.journal and core.config.kinds:
            self.eviction = Eviction(self)

    def accept(self, request: "Request", address: "str | None") -> None:
        """Run, forward, answer or refuse a request or inquiry from `address`."""
        core, lookup, payload = self.core, self.core.identity_lookup, request.payload
        reply_to = None if request.origin == core.token else request.reply_to or address
        caller = Caller(core, reply_to, request)
        if self.dedup.is_duplicate(caller, not payload):
            return
        key = request.kind, request.identity
        try:
            owner = lookup.get(key) if core.member else None
            is_local = lookup.is_local(owner)
            if payload:
                if self.on_empty or not core.member:
                    caller.refuse("takes no requests now")
                    return
                message = core.remote.decode(payload, address)
            if owner and not is_local and not request.flags & FORWARDED:
                # Members' views differ for a moment after each change, and a client may
                # not know of homes, so the request is forwarded once. It is encoded
                # again, since the addresses of refs inside it are relative to the sender.
                payload = payload and core.remote.encode(message)
                request = forwarded(request, payload, reply_to)
                core.send(lookup.address_of(owner), request, request.left_ms)
            elif is_local and request.kind == STATUS_KIND:
                caller.tell(core.status())
            elif not payload:
                caller.refuse("no longer knows whether it has run", MAY_HAVE_RUN)
            elif not owner:
                caller.refuse("says that " + lookup.why_unowned(key))
            elif not is_local:
                caller.refuse("takes %r for the owner" % owner)
            elif self.dedup.add(caller, request.oldest):
                if not self._is_sweeping:
                    core.system.scheduler.after(_SWEEP_MS, self._sweep, None)
                    self._is_sweeping = True
                (self.eviction or self).deliver(key, message, caller, request.flags)
        except Exception as error:
            # The failure of an inquiry says nothing about its request.
            outcome = _outcome_of(error) if payload else MAY_HAVE_RUN
            try:
                caller.refuse("could not take it: %r" % error, outcome)
            except MemoryError:
                caller.drop()

    def on_unforwarded(self, request: "Request") -> None:
        """A request or inquiry that this member was forwarding never left it."""
        core, owner = self.core, None
        if request.kind in core.config.homes:
            owner = core.identity_lookup.get((request.kind, request.identity))
        why = "says that its home %r is away" % owner if owner else "lost its owner"
        outcome = RETRY if request.payload else MAY_HAVE_RUN
        Caller(core, request.reply_to, request).refuse(why, outcome)

    def deliver(self, key: "Key", message: object, caller: Caller, flags: int) -> None:
        """Queue the request for its actor, which is activated if need be."""
        core, activation = self.core, self.activations.get(key)
        if activation is None:
            count, limit = len(self.activations), core.config.max_activations
            if not has_room(count, limit):
                why = "max_activations is %d" % limit
                if count < limit:
                    why = "its heap has no room for more than %d" % count
                caller.refuse("is full: " + why, REJECTED)
                return
            activation = self._activate(key)
        activation.used_ms = core.system.toolbox.now_ms()
        activation.caller = caller
        cell = activation.cell

        def run(cell: "Cell", _: object) -> None:
            # It must not run after its caller was told that it timed out.
            if caller.is_alive() and not caller.has_run:
                try:
                    self._hand_over(cell, caller, message, flags)
                finally:
                    if not caller.has_run:
                        caller.drop()

        def discard() -> None:
            if caller.has_run:
                return  # A shortage of heap had it queued twice.
            try:
                error = getattr(cell.failure, "cause", None)
                if error is None:
                    caller.refuse("saw the actor stop first; its log may say why")
                else:
                    why = "could not start the actor: %r" % error
                    caller.refuse(why, _outcome_of(error))
            except MemoryError:
                caller.drop()

        control = Control(run, "a request")
        control.discard = discard
        if not cell.tell(control, caller):
            caller.refuse("found the actor's mailbox full")

    def _hand_over(
        self, cell: "Cell", caller: Caller, message: object, flags: int
    ) -> None:
        """Give the message to the actor. From here on the request counts as run."""
        if flags & NO_DEADLINE:
            caller.deadline_ms = self.core.requests.start_clock(caller.number)
        caller.has_run = True
        if self.core.observer:
            self.core.observer.on_run(caller)
        if flags & ONE_WAY:
            caller.tell(None)
            cell.actor.sender = None
        cell.deliver(message)

    def _activate(self, key: "Key") -> Activation:
        activation, name = Activation(self, key), "%s:%s" % key
        is_free = is_valid_name(name) and not self.parent.child(name)
        cell = self.parent.spawn(
            activation.create_actor, name if is_free else None, _MAILBOX_SIZE
        )
        try:
            activation.cell = cell
            cell.add_watcher(activation)
            self.activations[key] = activation
        except MemoryError:
            cell.stop()  # Or it would keep its persistence id from the next activation.
            raise
        self._count(key, 1)
        return activation

    def on_stopped(self, activation: Activation) -> None:
        core, key = self.core, activation.key
        # A full heap can have this called again.
        if self.activations.get(key) is activation:
            del self.activations[key]
            self._count(key, -1)
        core.pid_cache.remove(key, core.config.member_name)
        core.emit(ActivationTerminated, *key)
        if self.eviction:
            self.eviction.look_again()
        if self.on_empty and not self.activations:
            core.system.call_soon(self.on_empty, None)

    def _count(self, key: "Key", change: int) -> None:
        kind, _ = key
        self.kinds[kind].count += change
        if self.core.metrics:
            self.core.metrics.update_virtual_actors(len(self.activations))

    def rebalance(self, blocked: "list[str]", joined: "list[str]") -> None:
        """After a change of members, drain the activations that are owned elsewhere."""
        core = self.core
        self.dedup.forget_superseded(blocked)
        # This member already has the highest rendezvous score for its activations among
        # the old members, so only newcomers can take them.
        name, members = core.config.member_name, core.member_list.members.values()
        rivals = [each for each in members if each.name == name or each.id in joined]
        for kind, identity in sorted(self.activations):
            if kind not in core.config.homes:
                names = [each.name for each in rivals if kind in each.kinds]
                if rendezvous(kind, identity, names) != name:
                    self.activations[kind, identity].drain()

    def stop_activations(self, graceful: bool) -> None:
        for key in sorted(self.activations):
            if graceful:
                self.activations[key].drain()
            else:
                self.activations[key].cell.stop()

    def _sweep(self, _: None) -> None:
        """Stop the activations that have been idle, or draining, for too long."""
        system = self.core.system
        now_ms = system.toolbox.now_ms()
        self._is_sweeping = bool(self.activations or self.dedup.callers)
        if self._is_sweeping:
            system.scheduler.after(_SWEEP_MS, self._sweep, None)
        self.dedup.sweep(now_ms)
        for activation in self.activations.values():
            if activation.caller and not activation.caller.is_alive():
                activation.caller = None
            idle_ms = activation.idle_timeout_ms()
            if activation.stop_by_ms:
                if now_ms >= activation.stop_by_ms:
                    activation.cell.stop()
            elif idle_ms and now_ms - activation.used_ms >= idle_ms:
                if not activation.has_other_work():
                    activation.drain()
        if self.eviction:
            self.eviction.look_again()


def _outcome_of(error: BaseException) -> "bool | None":
    """The outcome for a request that has not run. Only a MemoryError is worth a retry."""
    return RETRY if isinstance(error, MemoryError) else REJECTED
