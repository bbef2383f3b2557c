"""The answering side: this member's activations, and the requests that reach them."""

from perdure.actor.actor import Actor
from perdure.actor.cell import is_valid_name
from perdure.actor.messages import Control
from perdure.actor.ref import ActorRef
from perdure.cluster import _has_heap, _part
from perdure.cluster.identity_lookup import STATUS_KIND, rendezvous

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.cell import Cell
    from perdure.cluster.core import ClusterCore
    from perdure.cluster.eviction import Eviction
    from perdure.cluster.identity_lookup import Key

# The first field of each message between nodes; see docs/cluster-format.md.
REQUEST, REPLY, REFUSAL, DELIVERY = 0, 1, 2, 3
# A request's flags: it is not to be passed on again; being handled is its reply.
FORWARDED, ONE_WAY = 1, 2
# Only within one node: the request has no deadline until its actor takes it.
PATIENT = 4
# A reply of up to this many bytes is always remembered.
SHORT_REPLY = 32
# A member has room for this many actors, and this many requests each way, regardless.
FEW = 16
# It takes on more only while this much heap is free.
SPARE_BYTES = 12288


class Caller(ActorRef):
    """The sender of one request, which remembers the reply for an inquiry to find."""

    path = "/temp/request"
    # The fields that follow the number: a payload, or a refusal's `retry` and reason.
    reply: "tuple[Any, ...]" = ()
    # The sweeps since its deadline.
    overdue = 0
    has_run = False

    def __init__(
        self, core: "ClusterCore", address: "str | None", request: "list[Any]"
    ) -> None:
        self.system = core.system
        self._core = core
        self.address = address
        self.origin: int = request[1]
        self.number: int = request[2]
        self.deadline_ms: int = core.system.toolbox.now_ms() + request[6]

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        if not self.is_alive():
            self.system.event_stream.dead_letter(message, sender, self)
            return False
        try:
            payload = self._core.remote._encode(message)
        except Exception as error:
            self.refuse("could not reply: %s" % error, False)
            return False
        self.answer((payload,))
        return True

    def refuse(self, why: str, retry: "bool | None" = True) -> None:
        """True: it has not run. None: nor would a retry. False: it may have run."""
        why = self._core.remote._without_secrets(why)[:400]
        self.answer((retry, "%r %s" % (self._core.config.member_name, why)))

    def answer(self, reply: "tuple[Any, ...]") -> None:
        self.reply = reply
        left_ms = self.deadline_ms - self.system.toolbox.now_ms()
        core = self._core
        message = [REPLY if len(reply) == 1 else REFUSAL, self.origin, self.number]
        message += reply
        if len(reply[-1]) > SHORT_REPLY:
            excess = -4096 - SHORT_REPLY * core.config.max_requests
            for each in core.placement.callers.values():
                if each.reply:
                    excess += len(each.reply[-1])
            if excess > 0:
                _part("crowding").trim(core.placement, excess)
        if core.placement.eviction:
            core.placement.eviction.look_again()  # The actor may be idle now.
        core.send(self.address, message, left_ms)

    def drop(self) -> None:
        """Never run it. This needs no heap, so an inquiry learns it if nothing else."""
        self.deadline_ms = 0

    def fail_request(self, error: Exception) -> None:
        if self.is_alive():
            self.refuse("ran it, and met %s: %s" % (type(error).__name__, error), False)

    def is_alive(self) -> bool:
        return not self.reply and self.system.toolbox.now_ms() < self.deadline_ms


class Activation:
    cell: "Cell"
    # When to stop waiting for it to drain.
    stop_by_ms = 0
    # The sender of its newest request, until that has been answered.
    caller: "Caller | None" = None

    def __init__(self, placement: "Placement", key: "Key") -> None:
        self._placement = placement
        self.key = key
        self.used_ms = 0

    def make(self) -> Actor:
        core = self._placement.core
        kind, identity = self.key
        actor: Actor = self._placement.kinds[kind].factory(identity)
        if hasattr(actor, "receive_recover") and kind not in core.config.homes:
            journal = self._placement.journal()
            if journal and not getattr(journal, "shared", False):
                raise _part("reasons").homeless(kind)
        return actor

    def idle_timeout_ms(self) -> "int | None":
        default_ms = self._placement.core.config.idle_timeout_ms
        return getattr(self.cell.actor, "idle_timeout_ms", default_ms)

    def has_other_work(self) -> bool:
        """Whether it, or an actor beneath it, awaits anything but requests."""
        core, cells = self._placement.core, [self.cell]
        system = core.system
        awaiting: list[object] = [each._cell for each in system._interrupt_sources]
        for subscribers in core.pub_sub.subscribers.values() if core.pub_sub else ():
            awaiting += subscribers
        for connection in system._polled:
            awaiting += getattr(connection, "subscribers", list)()
        while cells:
            cell = cells.pop()
            if cell._timers or cell._stash or cell in awaiting:
                return True
            cells += cell.children()
        return False

    def drain(self) -> None:
        if not self.stop_by_ms:
            core = self._placement.core
            timeout_ms = core.config.activation_timeout_ms
            self.stop_by_ms = core.system.toolbox.now_ms() + timeout_ms
            # A PoisonPill would overtake the commands that a persistent actor holds.
            self.cell.tell_unbounded(Control(lambda cell, _: cell.stop(), None))

    def watched_stopped(self, ref: object) -> None:
        """What a watcher is sent when the actor has stopped."""
        self._placement.stopped(self)


class Placement:
    # Set while the member leaves, and called when the last activation has stopped.
    on_empty: "Callable[[None], object] | None" = None
    # The tokens of boots that have a successor. Their requests are forgotten, lest quick
    # reboots fill the heap, and so any that is still on its way must be dropped.
    _superseded = ""
    # By key, the requests whose actors wait for a placement lock.
    claims: "Any" = ()
    eviction: "Eviction | None" = None

    def __init__(self, core: "ClusterCore") -> None:
        self.core = core
        self.kinds = core.kind_registry.kinds
        self.activations: dict[Key, Activation] = {}
        # The newest request in each slot of each node that asks.
        self.callers: dict[tuple[int, int], Caller] = {}
        self._sweeping = False
        system = core.system
        self._parent: Any = system.find("/user/virtual") or system.spawn(
            Actor, "virtual"
        )
        journal = self.journal()
        if journal and core.config.kinds:
            self.eviction = _part("eviction").Eviction(self, journal)

    def journal(self) -> object:
        # Told by what it has, since this layer never imports persistence.
        for extension in self.core.system._extensions.values():
            if hasattr(extension, "journal_actor"):
                return extension._journal._store
        return None

    def accept(self, request: "list[Any]", address: "str | None") -> None:
        core = self.core
        _, origin, number, kind, identity, payload, left_ms, flags, via = request[:9]
        caller = Caller(core, None if origin == core.token else via or address, request)
        slot = origin, number & 1023
        earlier = self.callers.get(slot)
        if earlier is None and "%08x" % origin in self._superseded:
            return
        if earlier is not None and earlier.number >= number:
            reply = earlier.reply
            if earlier.number > number:
                return
            if not reply:
                if not (earlier.has_run or earlier.is_alive()):
                    caller.refuse("dropped it before it had run")
                return
            if reply[0] is not True or not payload:
                caller.answer(reply)
                return
        key = kind, identity
        try:
            owner = core.identity_lookup.get(key) if core.member else None
            is_elsewhere = owner != core.config.member_name
            if payload:
                if self.on_empty or not core.member:
                    caller.refuse("takes no requests now")
                    return
                message = core.remote._decode(payload, address)
            if owner and is_elsewhere and not flags & FORWARDED:
                # Views differ for a moment after each change, and a client may not
                # know of homes. One more hop serves both.
                payload = payload and core.remote._encode(message)
                request[5:9] = [payload, left_ms, flags | FORWARDED, caller.address]
                core.send(core.address_of(owner), request, left_ms)
            elif kind == STATUS_KIND and owner and not is_elsewhere:
                caller.tell(_part("status").describe(core))
            elif not payload:
                caller.refuse("no longer knows whether it has run", False)
            elif not owner:
                caller.refuse("says that " + _part("reasons").unowned(core, key))
            elif is_elsewhere:
                caller.refuse("takes %r for the owner" % owner)
            elif (
                earlier
                or has_room(len(self.callers), core.config.max_requests)
                or _part("crowding").admits(self, caller, request[9])
            ):
                self.callers[slot] = caller
                if not self._sweeping:
                    core.after(1000, self._sweep, None)
                    self._sweeping = True
                (self.eviction or self).deliver(key, message, caller, flags)
        except Exception as error:
            # An inquiry cannot tell. A shortage of heap may well pass.
            retry = isinstance(error, MemoryError) or None if payload else False
            try:
                caller.refuse("could not take it: %r" % error, retry)
            except MemoryError:
                caller.drop()

    def deliver(self, key: "Key", message: object, caller: Caller, flags: int) -> None:
        activation = self.activations.get(key)
        if activation is None:
            count, limit = len(self.activations), self.core.config.max_activations
            if not has_room(count, limit):
                caller.refuse(
                    "is full: "
                    + _part("reasons").lack("max_activations", count, limit),
                    None,
                )
                return
            activation = self._activate(key)
        activation.used_ms = self.core.system.toolbox.now_ms()
        activation.caller = caller
        cell = activation.cell

        def run(cell: "Cell", _: object) -> None:
            # A valve must not open after its caller was told that it timed out.
            if caller.is_alive() and not caller.has_run:
                try:
                    self.hand_over(cell, caller, message, flags)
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
                    retry = isinstance(error, MemoryError) or None
                    caller.refuse("could not start the actor: %r" % error, retry)
            except MemoryError:
                caller.drop()

        control = Control(run, "a request")
        control.discard = discard
        if not cell.tell(control, caller):
            caller.refuse("found the actor's mailbox full")

    def hand_over(
        self, cell: "Cell", caller: Caller, message: object, flags: int
    ) -> None:
        """The request's turn has come, and from here on it counts as run."""
        if flags & PATIENT:
            caller.deadline_ms = self.core.requests.start_clock(caller.number)
        caller.has_run = True
        if flags & ONE_WAY:
            caller.tell(None)
            cell.actor.sender = None
        cell.deliver(message)

    def _activate(self, key: "Key") -> Activation:
        activation = Activation(self, key)
        name: str | None = "%s:%s" % key
        if not is_valid_name(name) or name in (self._parent._children or ()):
            name = None
        cell = self._parent.spawn(activation.make, name, 1024)
        try:
            watcher: Any = activation
            activation.cell, cell._watchers = cell, [watcher]
            self.activations[key] = activation
        except MemoryError:
            cell.stop()  # Unlisted, it would bar its own identity.
            raise
        self._count(key, 1)
        return activation

    def stopped(self, activation: Activation) -> None:
        core, key = self.core, activation.key
        # A full heap can have this called again.
        if self.activations.get(key) is activation:
            del self.activations[key]
            self._count(key, -1)
        core.identity_lookup.cache.remove(key, core.config.member_name)
        core.emit("ActivationTerminated", *key)
        if self.eviction:
            self.eviction.look_again()
        if self.on_empty and not self.activations:
            core.system.call_soon(self.on_empty, None)

    def _count(self, key: "Key", change: int) -> None:
        self.kinds[key[0]].count += change
        if self.core.metrics:
            self.core.metrics.update_virtual_actors(len(self.activations))

    def rebalance(self, blocked: "list[str]", joined: "list[str]") -> None:
        core = self.core
        gone = []
        for id in blocked:
            # It stays superseded when its successor goes too.
            if id[:-9] in core.member_list.members or id[-8:] in self._superseded:
                gone.append(id[-8:])
        self._superseded = " ".join(gone)
        for slot in list(self.callers):
            if "%08x" % slot[0] in self._superseded:
                del self.callers[slot]
        # This member has outscored all others for its activations, except the newcomers.
        name, members = core.config.member_name, core.member_list.members.values()
        rivals = [each for each in members if each.name == name or each.id in joined]
        for kind, identity in sorted(self.activations):
            if kind not in core.config.homes:
                names = [each.name for each in rivals if kind in each.kinds]
                if rendezvous(kind, identity, names) != name:
                    self.activations[kind, identity].drain()

    def _forget(self, now_ms: int) -> None:
        # An inquiry can be held up on its way for as long as a link survives silence.
        # Sweeps are counted, since it also waits for as long as this member is stalled.
        callers = {}
        for slot, caller in self.callers.items():
            if now_ms >= caller.deadline_ms:
                caller.overdue += 1
            if caller.overdue <= 30:
                callers[slot] = caller
        self.callers = callers

    def _sweep(self, _: None) -> None:
        core = self.core
        now_ms = core.system.toolbox.now_ms()
        self._sweeping = bool(self.activations or self.callers)
        if self._sweeping:
            core.after(1000, self._sweep, None)
        self._forget(now_ms)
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


def has_room(count: int, limit: int) -> bool:
    """Whether a table of actors or requests may grow by one."""
    return count < limit and (count < FEW or _has_heap(SPARE_BYTES))
