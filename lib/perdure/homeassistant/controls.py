"""Entities that take commands. A control's is checked, stored, applied and reported."""

from perdure.actor.cell import Cell
from perdure.actor.messages import Control as Letter
from perdure.actor.ref import check_returned
from perdure.device.callbacks import is_plain_function
from perdure.errors import JournalError
from perdure.homeassistant.entity import UNKNOWN, Entity
from perdure.store.durable_dict import DurableDict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import ActorRef
    from perdure.actor.scheduler import Alarm
    from perdure.actor.system import ActorSystem

    Target = ActorRef | Callable[..., object]

# The store's dict of the controls' values, by the entities' ids.
CONTROLS = "$controls"

_FIRST_PAUSE_MS = 1000
_LONGEST_PAUSE_MS = 64_000


class Command:
    """What an actor receives from an entity. A button's `value` is None."""

    def __init__(self, name: str, value: "Any") -> None:
        self.name = name
        self.value = value

    def __repr__(self) -> str:
        return "Command(%r, %r)" % (self.name, self.value)


class Button(Entity):
    component = "button"
    verb = "set"

    def __init__(
        self, system: "ActorSystem", name: str, on_press: "Target", **options: "Any"
    ) -> None:
        super().__init__(system, name, {}, **options)
        self._target = _checked_target(self, on_press)

    def obey(self, payload: bytes) -> None:
        if payload != b"PRESS":
            raise ValueError("it takes only PRESS")
        try:
            if isinstance(self._target, Cell):
                self._target.tell(Command(self.name, None))
            else:
                check_returned(self._target())
        except Exception as error:
            self.log("failed in on_press", error)


class Control(Entity):
    verb = "set"
    _target: "Any" = None
    _check: "Any" = None
    _safe: "Any" = None
    # The value that the target was last given. None before the first, and after a failure.
    _applied: "Any" = None
    # How many of those an actor has yet to handle.
    _unhandled = 0
    _is_applying = False
    _pause_ms = 0
    _retry: "Alarm | None" = None

    def __init__(
        self,
        system: "ActorSystem",
        name: str,
        config: "dict[str, Any]",
        source: "DurableDict | None",
        fallback: "Any",
        *,
        key: "str | int | None" = None,
        default: "Any" = None,
        safe: "Any" = None,
        on_change: "Target | None" = None,
        check: "Callable[[Any], object] | None" = None,
        queued: bool = False,
        **options: "Any",
    ) -> None:
        if queued:
            self.verb, config["qos"] = "queue", 1
        super().__init__(system, name, config, **options)
        if on_change is not None:
            self._target = _checked_target(self, on_change)
        if check is not None:
            if not is_plain_function(check):
                raise TypeError(
                    "the check of %r is a function that is not async" % self
                )
            self._check = check
        self._key: "str | int" = self.id
        self._values: "Any" = system.store.open(DurableDict, CONTROLS)
        if safe is not None:
            if default is not None or source is not None or queued:
                raise ValueError(
                    "%r has a safe state, so no default, dict or queued commands" % self
                )
            default = self._safe = self._declared(safe)
            self._forget_stored()
        elif isinstance(source, DurableDict):
            self._values = self.source = source
            self._key = name if key is None else key
        elif source is not None:
            raise TypeError("%r is kept in a store's dict, not %r" % (self, source))
        if key is not None and source is None:
            raise ValueError("%r has a key, which needs a dict" % self)
        self._default = self._declared(fallback if default is None else default)

    @property
    def value(self) -> "Any":
        """What is stored counts only if this version of the app allows it."""
        try:
            return self._checked(self._values.get(self._key, self._default))
        except ValueError:
            return self._default if self._applied is None else self._applied

    def set(self, value: "Any") -> None:
        """Check, store, apply and report. If it raises, nothing has changed."""
        value = self._declared(value)
        if self._is_applying and value == self._applied:
            return  # Controls that set each other have come to agree.
        self._ask_check(value)
        self._values[self._key] = value
        self._apply()

    def obey(self, payload: bytes) -> None:
        self.set(self._parsed(payload))

    def payload(self) -> "str | None":
        if self._applied is None:
            return UNKNOWN if self._pause_ms else None
        return None if self._unhandled else self._formatted(self._applied)

    def source_changed(self) -> None:
        self._system.call_with_retry(Control._follow, self)

    def make_safe(self) -> None:
        if self._safe is not None and self._applied != self._safe:
            self._values[self._key] = self._safe
            self._apply()

    def _forget_stored(self) -> None:
        """A safe control lives in RAM, so that no fault of the flash keeps it from its
        safe state. What an earlier version stored must not come back in a later one."""
        stored, self._values = self._values, {}
        try:
            if self.id in stored:
                del stored[self.id]
        except JournalError as error:
            self.log("could not delete its stored value", error)

    def _ask_check(self, value: "Any") -> None:
        verdict = self._check and self._check(value)
        check_returned(verdict)
        if verdict is not None and not verdict:
            raise ValueError("the check of %r refuses %r" % (self, value))

    def _follow(self) -> None:
        """At boot, after a failure, and when the app has written to the dict."""
        value = self.value
        try:
            self._declared(self._values.get(self._key, value))
        except ValueError as error:
            self.log("ignores what is stored: %s" % error)
        if value != self._applied:
            try:
                if value != self._default:
                    self._ask_check(value)
            except Exception as error:
                return self._apply_later(error)
            self._apply()

    def _apply(self) -> None:
        target, was_applying = self._target, self._is_applying
        self._system.scheduler.cancel(self._retry)
        # Before the call, which may set this control again.
        value = self._applied = self.value
        try:
            self._is_applying = True
            if isinstance(target, Cell):
                self._tell(target, value)
            else:
                check_returned(target and target(value))
                self._pause_ms = 0 if self._applied is not None else self._pause_ms
        except Exception as error:
            self._apply_later(error)
        finally:
            self._is_applying = was_applying
        self.mark_changed()

    def _tell(self, target: Cell, value: "Any") -> None:
        if self._system.is_stopping():
            return
        if not target.is_alive() or target.is_full():
            raise RuntimeError("%s has stopped, or its mailbox is full" % target.path)
        letter = Letter(self._arrive, Command(self.name, value))
        letter.discard = lambda: self._handled(False)
        target.tell_unbounded(letter)
        self._unhandled += 1

    def _arrive(self, cell: Cell, command: Command) -> None:
        """Runs on the actor's turn."""
        actor, system = cell.actor, self._system
        try:
            if actor.perdure_forwards:
                for child in cell.children():
                    return child.tell_unbounded(system.message)
                return self._handled(False)
            cell.deliver(command)
            # That waits for what the actor has persisted.
            system.when_done(
                cell.caught_up(),
                lambda ran, _: self._handled(ran and cell.actor is actor),
            )
        except BaseException:
            self._handled(False)
            raise

    def _handled(self, has_succeeded: bool) -> None:
        self.mark_changed()
        if not (has_succeeded or self._system.is_stopping()):
            self._apply_later(RuntimeError("its actor has failed or stopped"))
        elif self._applied is not None:
            self._pause_ms = 0
        self._unhandled -= 1

    def _apply_later(self, error: Exception) -> None:
        scheduler, is_first = self._system.scheduler, not self._pause_ms
        self._applied = None
        if self._safe is not None:  # Or it might start hours after its command.
            self._values[self._key] = self._safe
        self._pause_ms = min(2 * self._pause_ms or _FIRST_PAUSE_MS, _LONGEST_PAUSE_MS)
        scheduler.cancel(self._retry)
        self._retry = scheduler.after(self._pause_ms, Control._apply_again, self)
        self.mark_changed()
        if is_first:
            self.log("could not be applied, and shows as unknown", error)

    def _apply_again(self) -> None:
        if not self._system.is_stopping():
            self.source_changed()

    def _declared(self, value: "Any") -> "Any":
        try:
            return self._checked(value)
        except ValueError as error:
            raise ValueError("%r takes %s, not %s" % (self, error, repr(value)[:40]))

    def _checked(self, value: "Any") -> "Any":
        """Raises `ValueError` with what it would take."""
        raise NotImplementedError

    def _parsed(self, payload: bytes) -> "Any":
        try:
            return payload.decode()
        except UnicodeError:
            raise ValueError("it is not UTF-8")

    def _formatted(self, value: "Any") -> str:
        return str(value)


def _checked_target(entity: Entity, target: "Any") -> "Any":
    is_function = is_plain_function(target) and not isinstance(target, type)
    if not (is_function or isinstance(target, Cell)):
        raise TypeError(
            "the commands of %r go to a function that is not async, or to the ref of a "
            "local actor; not to %r" % (entity, target)
        )
    return target
