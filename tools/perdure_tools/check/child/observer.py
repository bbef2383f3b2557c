"""Watches the library read the journal, and reports what each reader makes of it."""

import re
import sys
from collections.abc import Callable
from typing import Any

from perdure import ActorSystem, codec
from perdure.actor.messages import Control
from perdure.device import local_flash
from perdure.flash.journal import FlashJournal
from perdure.persistence import Forwarded, Outbox, PersistentActor, PersistentRepr
from perdure.persistence.base import PersistentActorBase
from perdure.persistence.reader import Reader
from perdure.persistence.recovery import Recoverer
from perdure.store import Store
from perdure_tools.check.child import state
from perdure_tools.check.child.hardware import is_due_to_a_stand_in
from perdure_tools.check.child.protocol import (
    CONTROL_PREFIX,
    Cause,
    Job,
    OutboxStart,
    Recovery,
    actor_label,
    outbox_label,
    value_label,
)
from perdure_tools.check.child.report import Report
from perdure_tools.check.child.wrapping import around

_OUTBOX_BATCH = 64  # In place of a board's 4, for speed.


class Observer:
    """`on_progress` is called for each stored thing that is read for the first time."""

    def __init__(
        self, job: Job, report: Report, on_progress: Callable[[], object]
    ) -> None:
        self._job = job
        self._report = report
        self._on_progress = on_progress
        # The ids that something has begun to read.
        self.seen: set[str] = set()
        # By id, while its first recovery goes on: the state before, and the events so far.
        self.recovering: dict[str, tuple[dict[str, Any], int]] = {}
        self._outboxes: dict[tuple[str, str], Any] = {}
        # How far each follower or outbox has come, by its id and its name or path.
        self._reached: dict[tuple[str, str], int] = {}
        self._reported: BaseException | None = None
        self._watch_actors()
        self._watch_readers()
        self._watch_values()
        if any(name.startswith(CONTROL_PREFIX) for name in job.highest):
            self._watch_controls()
        around(ActorSystem, "log")(self._on_log)

    def add_error(
        self, cause: Cause, subject: str, what: str, error: BaseException
    ) -> None:
        if error is self._reported:  # A value's error goes on to end main.py.
            return
        self._reported = error
        if cause != "outdated" and is_due_to_a_stand_in(error):
            cause = "later" if cause == "later" else "stand-in"
        self._report.add_error(cause, subject, what, error)

    def finish(self) -> None:
        """Looks at what the run has left unread."""
        store = local_flash._store
        for kind, name in self._job.named_values:
            if name in self._job.highest and name not in self.seen:
                try:
                    if store is None or store.is_closed:
                        store = local_flash.local_store(None)
                    getattr(store, kind)(name)
                except Exception:
                    pass  # `_watch_values` has reported it.
        for (name, own_name), outbox in self._outboxes.items():
            self._report.add("reached", (name, own_name, outbox.offset))
            # A NatsOutbox sends the bytes as they are.
            is_decoded = not type(outbox).__module__.startswith("perdure.nats")
            if is_decoded and outbox.offset < self._job.highest.get(name, 0):
                self._report.add("unsent", (name, own_name))
                self._decode(
                    "stored", outbox_label(name, own_name), name, outbox.offset
                )
        for name, value in store.values.items() if store else ():
            if value.kind == "log":
                self._decode("later", value_label("log", name), name, 0)
        classes = {
            each.name: each.version
            for each in codec._registered.values()
            if not each._cls.__module__.startswith("perdure.")
        }
        self._report.add("classes", classes)

    def _decode(self, cause: Cause, subject: str, name: str, after: int) -> None:
        for number, payload in self._job.samples.get(name, ()):
            try:
                if number > after:
                    codec.decode(bytes.fromhex(payload))
            except codec.CodecError as error:
                self.add_error(cause, subject, f"cannot read event {number}", error)

    def _watch_actors(self) -> None:
        @around(Recoverer, "_start")
        def start(original: Any, recoverer: Any) -> None:
            name = recoverer._base._id
            if name not in self.seen and _is_on_flash(recoverer._system):
                self.seen.add(name)
                self.recovering[name] = state.describe(recoverer._actor), 0
                self._report.add("recovering", name)
                self._on_progress()
            original(recoverer)

        @around(Recoverer, "_apply")
        def apply(original: Any, recoverer: Any, event: Any) -> None:
            if (name := recoverer._base._id) in self.recovering:
                before, count = self.recovering[name]
                self.recovering[name] = before, count + (recoverer._inspected is None)
                self._on_progress()
            original(recoverer, event)

        @around(PersistentActorBase, "_complete_recovery")
        def complete(original: Any, base: Any, highest: int) -> None:
            if base._id in self.recovering:
                self._report_recovery(base._id, base._actor)
                if base._retainer and highest:
                    # So that the journal holds what this code's snapshots are like. At
                    # the end of the run, one would hide the events that it has stored.
                    base._cell.tell_urgent(Control(_take_snapshot, base))
            original(base, highest)

    def _report_recovery(self, name: str, actor: Any) -> None:
        before, events = self.recovering.pop(name)
        fields = actor.snapshot_fields
        has_snapshots = fields is not None or actor._perdure_overrides(
            "receive_snapshot"
        )
        version = actor.snapshot_version if has_snapshots else None
        after = state.describe(actor)
        self._report.add(
            "recovery", Recovery(name, events, before, after, fields, version)
        )

    def _watch_readers(self) -> None:
        @around(Reader, "_fetch")
        def fetch(original: Any, reader: Any) -> None:
            name = reader.persistence_id
            key = name, getattr(reader, "_name", "")
            if self._reached.get(key, -1) < reader.offset <= self._highest(name):
                self._reached[key] = reader.offset
                self._on_progress()
            original(reader)

        @around(Outbox, "advance_to")
        def advance_to(original: Any, outbox: Any, number: int) -> None:
            if outbox.offset < number <= self._highest(outbox.persistence_id):
                self._on_progress()
            original(outbox, number)

        @around(Outbox, "_load")
        def load(original: Any, outbox: Any) -> Any:
            watermark = outbox._watermark
            key = outbox.persistence_id, outbox._name
            try:
                yield from watermark.load_offsets()
            except Exception:
                pass  # The outbox meets it again, and deals with it.
            is_local = _is_on_flash(outbox.system) or key[0] in self._job.values
            if is_local and key not in self._outboxes:
                saved = watermark.offsets.get(outbox._name)
                self._report.add(
                    "outbox", OutboxStart(*key, saved and saved.sequence_nr)
                )
            if is_local:
                self._outboxes[key] = outbox
            if type(outbox).forward is Outbox.forward:
                outbox.batch_size = _OUTBOX_BATCH
            yield from original(outbox)

        @around(Outbox, "forget")
        def forget(
            original: Any, system: Any, persistence_id: str, name: str = "outbox"
        ) -> Any:
            self._report.add("forgotten", (persistence_id, name))
            return original(system, persistence_id, name)

    def _watch_values(self) -> None:
        @around(Store, "open")
        def open_value(original: Any, store: Any, kind: Any, name: str) -> Any:
            # That one tries each kind in turn, for an outbox.
            is_probe = sys._getframe(2).f_code.co_name == "value_named"
            if is_probe or store.engine is not local_flash._engine:
                return original(store, kind, name)
            try:
                value = original(store, kind, name)
            except Exception as error:
                if name in self._job.highest and not store.is_closed:
                    self.seen.add(name)
                    self._add_value_error(value_label(kind.kind, name), error)
                raise
            self._add_value(kind.kind, name)
            return value

        @around(Store, "retire_actor")
        def retire(
            original: Any, store: Any, persistence_id: str, convert: Any
        ) -> None:
            had_any = store.has_actor(persistence_id)
            original(store, persistence_id, convert)
            self.seen.add(persistence_id)
            if had_any:
                self._report.add("retired", persistence_id)

    def _watch_controls(self) -> None:
        from perdure.homeassistant.controls import Control as Entity

        @around(Entity, "__init__")
        def declare(original: Any, control: Any, *given: Any, **named: Any) -> None:
            original(control, *given, **named)
            if control._values.name == "$controls":
                self._add_value("dict", CONTROL_PREFIX + control.id)
                self._report.add(
                    "control", (CONTROL_PREFIX + control.id, control.value)
                )

    def _add_value(self, kind: str, name: str) -> None:
        if name not in self.seen:
            self.seen.add(name)
            self._report.add("value", (name, kind))
            if name in self._job.highest:
                self._on_progress()

    def _add_value_error(self, subject: str, error: Exception) -> None:
        self._reported = error
        self._report.add_error("stored", subject, "cannot be opened", error, True)

    def _on_log(
        self,
        original: Any,
        system: Any,
        ref: Any,
        what: str,
        error: BaseException | None = None,
        may_wait: bool = True,
    ) -> None:
        """In place of the original, whose output nobody would read."""
        if error is None:
            return
        actor = getattr(ref, "actor", None)
        name = getattr(actor, "persistence_id", "")
        subject = _label(ref, actor)
        # Without the library's advice, which is for a board that has failed already.
        what = re.sub(r" \(if no change.*|, and stops$|\. It and the rest.*", "", what)
        cause: Cause = "later"
        if isinstance(actor, PersistentActor) and name in self.recovering:
            if what.startswith("replayed every event"):
                cause = "outdated"
            elif what.startswith("could not recover"):
                cause = "stored" if name in self._job.highest else "start"
                del self.recovering[name]
            else:
                return
        elif what == "could not start":
            cause = "start"
        elif stuck := re.match(r"(is stuck|stops) at event (\d+)", what):
            cause = "stored" if int(stuck[2]) <= self._highest(name) else "later"
        elif what == "failed" and (event := self._stored_event(system.message, actor)):
            cause, what = "stored", "fails on " + event
        elif what.startswith("could not follow") and self._highest(name):
            cause = "stored"
        elif "snapshot" not in what and not self._report.frames_of(error):
            return  # Such as a connection's.
        self.add_error(cause, subject, what, error)

    def _stored_event(self, message: object, receiver: Any) -> str | None:
        """Names the event, if the message brings one that the journal had."""
        if isinstance(message, Forwarded):
            outbox = getattr(getattr(receiver, "sender", None), "actor", None)
            name = getattr(outbox, "persistence_id", message.source)
        elif isinstance(message, PersistentRepr):
            name = message.persistence_id
        else:
            return None
        number = message.sequence_nr
        return f"event {number} of {name!r}" if number <= self._highest(name) else None

    def _highest(self, name: str) -> int:
        return self._job.highest.get(name, 0)


def _is_on_flash(system: Any) -> bool:
    return isinstance(system.journal, FlashJournal) and system is local_flash._system


def _take_snapshot(cell: object, base: Any) -> None:
    if base._recovered and not base.pending_invocations:
        base._retainer._snapshot()


def _label(ref: Any, actor: Any) -> str:
    if isinstance(actor, Outbox):
        return outbox_label(actor.persistence_id, actor._name)
    if isinstance(actor, PersistentActor) and actor.persistence_id:
        return actor_label(actor.persistence_id)
    if actor is not None:
        return f"the actor {type(actor).__name__}"
    # An unnamed actor's number changes with the actors before it.
    return "the actor at " + re.sub(r"\$\d+", "$", ref.path)
