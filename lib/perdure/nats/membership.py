"""A member's session: its own lease, and the member table that all the leases make.

A lease is a key that the server deletes unless it is renewed, and it tells nobody when it
does. So each member publishes a beat (its key and lease id) after each renewal, and the
others read the lease of one whose beats change or stop. Only that read adds or removes a
member.
"""

from binascii import hexlify

from perdure.future import Future
from perdure.nats.errors import NatsError
from perdure.nats.jetstream import Stream, token, untoken
from perdure.nats.lock import NatsPlacementLock
from perdure.nats.session import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.membership import Member
    from perdure.nats.client import NatsMessage
    from perdure.nats.jetstream import Steps
    from perdure.nats.provider import NatsProvider
    from perdure.nats.session import Peer

_MAX_MEMBERS = 128
_TICK_MS = 500
_RETRY_MS = 500
# A short timeout at the start reports a fault soon. Later calls wait longer.
_FIRST_CALL_MS = 3000
_CALL_MS = 10_000


class Membership(Session):
    """Without a `member` it has no lease, and only follows the table."""

    lease: "Lease | None" = None
    lock: "NatsPlacementLock | None" = None
    _pause: "Future[None] | None" = None
    _is_following = _has_changed = False
    # Whether a lease has ended since the last report, and may have left locks behind.
    _may_have_stale_locks = True

    def __init__(self, provider: "NatsProvider", member: "Member | None") -> None:
        super().__init__(provider)
        self.beats = self.subject("beats")
        # The other members, by key. A member's key is the token of its name.
        self.peers: dict[str, Peer] = {}
        # The keys whose leases are to be read, each with the beat that caused that.
        self._suspects: dict[str, bytes] = {}
        self._subscriptions = [self.client.subscribe(self.beats, self._on_beat)]
        # The server counts the members, since those that start at once could not.
        self.leases, self.prefix = self._bucket(
            "members", max_age=provider._lease_ms * 1_000_000, max_msgs=_MAX_MEMBERS
        )
        self.leases.timeout_ms = _FIRST_CALL_MS
        if member is None:
            self.spawn(self._follow)
            return
        self.lease = Lease(self, member)
        lock = self.core.config.placement_lock
        if isinstance(lock, NatsPlacementLock):
            self.lock = lock
            lock._start(self, self.lease, *self._bucket("locks"))
        self.report_members([member])
        self.spawn(self.lease.keep)

    def stop(self, graceful: bool) -> "Future[Any] | None":
        self.running = False
        for subscription in self._subscriptions:
            self.client.unsubscribe(subscription)
        return self.lease.give_up() if graceful and self.lease else None

    def renewed(self) -> None:
        self.report_trouble(None)
        if not self._is_following:
            self.spawn(self._follow)
            self._is_following = True

    def not_renewed(self, error: Exception) -> None:
        core = self.core
        if "maximum messages" in str(error):  # The server's words for a full bucket.
            full = "the namespace has %d members, so join as a client" % _MAX_MEMBERS
            if self.fail_start(full):
                return
            # Its lease expired during a pause, and another member took the place. With
            # a lock it can wait for one, since it hosts nothing meanwhile.
            if not core.config.placement_lock and self.running:
                core.log("leaves, as " + full)
                core.system.call_soon(core.shutdown, False)
                return
            error = NatsError(full)
        self.report_trouble(error)

    def _bucket(self, name: str, **config: "Any") -> "tuple[Stream, str]":
        """A key-value bucket's stream, and how this cluster's subjects in it begin."""
        name = "%s-%s-v1" % (self.provider._transport._namespace, name)
        stream = Stream(
            self.client,
            "KV_" + name,
            ["$KV.%s.>" % name],
            self.provider._replicas,
            _CALL_MS,
            max_msgs_per_subject=1,
            # So that no other program can store what a board cannot read.
            max_msg_size=2048,
            discard="new",
            **config,
        )
        return stream, "$KV.%s.%s." % (name, token(self.core.config.cluster_name))

    def _on_beat(self, message: "NatsMessage") -> None:
        """Handle a beat: a member's key, a space, and a lease's id, "left", or "$" and
        the key of a lock that is wanted."""
        beat, lease = message.data, self.lease
        try:
            key, word = beat.decode().split(" ")
            peer = self.peers.get(key)
            if not peer and not untoken(key):
                raise ValueError
        except ValueError:
            self.client._count("foreign beat")
            return
        wants_lock = word.startswith("$")
        if lease and key == lease.key:
            if wants_lock and self.lock:
                self.lock._on_wanted(word[1:])
            elif beat != lease.beat:
                # The renewal shows whether another member has taken the name.
                lease.renew_now()
        elif peer and beat == peer.beat:
            peer.due_ms = self.now_ms() + self.provider._lease_ms
        elif not wants_lock and len(self._suspects) < _MAX_MEMBERS:
            if peer and word == "left":
                # Read again at each tick, since this may come before the removal.
                peer.due_ms, peer.is_leaving = 0, True
            self._suspects[key] = beat
            if self._pause:
                self._pause.set_result(None)

    def _follow(self) -> "Steps[None]":
        is_loaded = False
        while self.running:
            try:
                if not is_loaded:
                    yield from self._read_all_leases()
                    is_loaded = True
                suspects, self._suspects = self._suspects, {}
                now_ms = self.now_ms()
                for key, peer in self.peers.items():
                    if now_ms >= peer.due_ms:
                        suspects.setdefault(key, b"")
                for key in suspects:
                    entry = yield from self.leases.last(self.prefix + key)
                    self._update_peer(key, entry.data if entry else b"", suspects[key])
                if self.running:
                    self._report_table()
            except Exception as error:
                self.report_trouble(error)
                self._suspects.clear()  # The next beats will name them again.
            if not self._suspects:
                self._pause = self.pause(_TICK_MS)
                yield self._pause

    def _read_all_leases(self) -> "Steps[None]":
        """Read the leases, which come in the order of their renewals. Once one comes a
        second time, all that are unread have been renewed meanwhile, and their beats
        heard."""
        lease = self.lease
        if lease:
            self.leases.timeout_ms = _CALL_MS
            # So that a client with this name leaves.
            self.client.publish(self.provider._transport._own_subject("joined"))
        seen: list[str] = []
        seq = 0
        while self.running and len(seen) <= 2 * _MAX_MEMBERS:
            entry = yield from self.leases.next(self.prefix + "*", seq + 1)
            if not entry or entry.subject in seen:
                return
            seen.append(entry.subject)
            seq, key = entry.seq, entry.subject[len(self.prefix) :]
            if not lease or key != lease.key:
                self._update_peer(key, entry.data, b"")

    def _update_peer(self, key: str, record: bytes, beat: bytes) -> None:
        """`record` is the lease that the server has, if any, read because of `beat`."""
        peers, block_list = self.peers, self.core.remote.block_list
        known, lease_ms = peers.get(key), self.provider._lease_ms
        if not (known and record.startswith(known.beat)):
            peer = self.unpack_lease(record) if record else None
            if known:
                del peers[key]
                self._has_changed = self._may_have_stale_locks = True
                if peer.id != known.id if peer else known.is_leaving:
                    block_list.block(known.id)
            elif not record and beat and not beat.endswith(b" left"):
                self.client._count("foreign beat")
            if not peer or token(peer.name) != key or len(peers) == _MAX_MEMBERS:
                return
            # It may have been paused while another took its name, and has it back.
            block_list.unblock(peer.id)
            known = peers[key] = peer
            # How long the lease still has is not known until a beat is heard.
            known.due_ms = self.now_ms() + lease_ms // 8
            self._has_changed = True
        if beat == known.beat:
            known.due_ms = self.now_ms() + lease_ms - lease_ms // 8

    def _report_table(self) -> None:
        lease = self.lease
        if self._has_changed:
            members: list[Member] = list(self.peers.values())
            self.report_members(members + [lease.member] if lease else members)
            self._has_changed = False
        if (lease or self.peers) and self.joined.set_result(None) and lease:
            gateway = self.subject("gateway")
            self._subscriptions.append(
                self.client.subscribe(gateway, lease.answer_client, "members")
            )
        # One member is enough for this: the one whose key sorts first.
        if self._may_have_stale_locks and self.lock and lease:
            if lease.key < min(self.peers, default="~"):
                self.lock._sweep_soon()
        self._may_have_stale_locks = False


class Lease:
    """This member's lease. Its locks are valid only for as long as it lasts."""

    # By this member's clock. It counts from before the last renewal was sent, so it is
    # never later than the server's expiry.
    expires_ms = 0
    _pause: "Future[None] | None" = None
    _record = b""
    _seq = 0
    _is_given_up = False

    def __init__(self, session: Membership, member: "Member") -> None:
        self._session = session
        self.member = member
        self.key = token(member.name)
        self._take_new_id()

    def keep(self) -> "Steps[None]":
        session = self._session
        lease_ms = session.provider._lease_ms
        while session.running:
            sent_ms = session.now_ms()
            pause_ms = 0
            try:
                if (yield from self._renew()):
                    self._set_expiry(sent_ms + lease_ms)
                    session.client.publish(session.beats, self.beat)
                    session.renewed()
                    pause_ms = sent_ms + lease_ms // 4 - session.now_ms()
            except Exception as error:
                session.not_renewed(error)
                pause_ms = _RETRY_MS
            if self._is_given_up:
                yield from self._remove()  # That renewal came after the first removal.
            elif pause_ms > 0:
                self._pause = session.pause(pause_ms)
                yield self._pause

    def renew_now(self) -> None:
        if self._pause:
            self._pause.set_result(None)

    def give_up(self) -> "Future[None] | None":
        self._is_given_up = True
        removed = Future(self._remove())
        removed.poll()
        # A system that has shut down still sends what is written, but reads no answers.
        return None if self._session.core.system.is_finished else removed

    def answer_client(self, question: "NatsMessage") -> None:
        """Offer to be a client's gateway."""
        session = self._session
        if not question.reply or question.data:
            session.client._count("foreign question")
        elif session.now_ms() < self.expires_ms:
            session.client.publish(question.reply, self._record)

    def _take_new_id(self) -> None:
        """Whatever was locked under an earlier `beat` is free from now on."""
        lease_id = hexlify(self._session.core.system.toolbox.random_bytes(8))
        self.beat = self.key.encode() + b" " + lease_id
        self._was_held = False

    def _set_expiry(self, expires_ms: int) -> None:
        self.expires_ms = expires_ms
        if self._session.lock:
            self._session.lock.expires_ms = expires_ms

    def _renew(self) -> "Steps[bool]":
        """Renew the lease once. False if that should be tried again at once."""
        session = self._session
        subject = session.prefix + self.key
        record = session.pack_lease(self.member, self.beat)
        seq = yield from session.leases.append(subject, record, self._seq)
        if seq:
            self._seq, self._record, self._was_held = seq, record, True
            return session.running
        entry = yield from session.leases.last(subject)
        record = entry.data if entry else b""
        if session.running and self._was_held and not record.startswith(self.beat):
            self._set_expiry(0)
            if record and session.unpack_lease(record):
                yield from self._leave_name_conflict()
            else:
                yield from self._start_over()
        if not session.running:
            return False
        # Two with different keys would take the lease from each other without end.
        if record.startswith(self.key.encode() + b" "):
            if not session.unpack_lease(record):
                name = self.member.name
                raise NatsError("%r is a member with another cluster key" % name)
        self._seq = entry.seq if entry else 0
        return False

    def _leave_name_conflict(self) -> "Steps[None]":
        session, core = self._session, self._session.core
        core.log("leaves, as another member has the name %r" % self.member.name)
        core.remote.transport.close()  # The two have one address.
        while session.running:
            core.system.call_soon(core.shutdown, False)  # Deferred, to save stack.
            yield session.pause(100)

    def _start_over(self) -> "Steps[None]":
        session, core = self._session, self._session.core
        core.log("its lease had run out, and it takes a new one")
        # Others may have taken its locks, so the actors under those must stop first.
        while session.lock and any(
            [kind not in core.config.homes for kind, _ in core.placement.activations]
        ):
            yield session.pause(100)
        self._take_new_id()

    def _remove(self) -> "Steps[None]":
        session, client = self._session, self._session.client
        if self._was_held:
            # Not `Stream.remove`, since it must be written now, and tried only once.
            subject = "$JS.API.STREAM.MSG.DELETE." + session.leases.name
            body = '{"seq":%d,"no_erase":true}' % self._seq
            removed = client.request(subject, body.encode(), None, 3000)
            # The notice goes twice: with the request too, in case the system ends now.
            notice = self.key.encode() + b" left"
            client.publish(session.beats, notice)
            yield from removed
            client.publish(session.beats, notice)
