"""Entities that take commands. A control's is checked, stored, applied and reported."""

from perdure.actor.ref import ActorRef, check_returned
from perdure.device.callbacks import is_plain_function
from perdure.homeassistant.entity import MAX_TEXT, UNKNOWN, Entity, checked_texts
from perdure.store.durable_dict import DurableDict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.scheduler import Alarm
    from perdure.actor.system import ActorSystem

    Target = ActorRef | Callable[..., object]

# The store's dict of the controls' values, by the entities' ids.
CONTROLS = "$controls"

_FIRST_PAUSE_MS = 1000
_LONGEST_PAUSE_MS = 64_000
_LONGEST_NUMBER = 32
_SMALLEST_STEP = 0.001  # Home Assistant's.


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
            if isinstance(self._target, ActorRef):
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
                raise TypeError("the check of %r must be a plain function" % self)
            self._check = check
        self._key: "str | int" = self.id
        self._values: "Any" = {}
        if safe is not None:
            if default is not None or source is not None:
                raise ValueError("%r has a safe state, so no default or dict" % self)
            # It is not stored, so that no fault of the flash can keep it from there.
            default = self._safe = self._declared(safe)
        elif source is None:
            self._values = system.store.open(DurableDict, CONTROLS)
        elif isinstance(source, DurableDict):
            self._values = self.source = source
            self._key = name if key is None else key
        else:
            raise TypeError("%r is kept in a store's dict, not %r" % (self, source))
        if key is not None and source is None:
            raise ValueError("%r has a key, which needs a dict" % self)
        self._default = self._declared(fallback if default is None else default)

    @property
    def value(self) -> "Any":
        """The default, if nothing is stored that this version of the app allows."""
        try:
            return self._checked(self._values[self._key])
        except (KeyError, ValueError):
            return self._default

    def set(self, value: "Any") -> None:
        """Check, store, apply and report. If it raises, nothing has changed."""
        value = self._declared(value)
        if self._check:
            self._check(value)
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

    def _follow(self) -> None:
        """At boot, and when the app has written to the dict."""
        if self._applied != self.value:
            self._apply()

    def _apply(self) -> None:
        system, target = self._system, self._target
        system.scheduler.cancel(self._retry)
        # Before the call, which may set this control again.
        value = self._applied = self.value
        try:
            if not isinstance(target, ActorRef):
                check_returned(target and target(value))
            elif target.tell(Command(self.name, value)):
                system.when_done(target.caught_up(), self._handled)
                self._unhandled += 1
            elif not system.is_stopping():
                raise RuntimeError(
                    "%s has stopped, or its mailbox is full" % target.path
                )
            self._pause_ms = 0
        except Exception as error:
            self._apply_later(error)
        self.mark_changed()

    def _handled(self, was_handled: bool, _: object) -> None:
        self.mark_changed()
        if not (was_handled or self._system.is_stopping()):
            self._apply_later(RuntimeError("its actor has stopped"))
        self._unhandled -= 1

    def _apply_later(self, error: Exception) -> None:
        scheduler, is_first = self._system.scheduler, not self._pause_ms
        self._applied = None
        self._pause_ms = min(2 * self._pause_ms or _FIRST_PAUSE_MS, _LONGEST_PAUSE_MS)
        scheduler.cancel(self._retry)
        self._retry = scheduler.after(self._pause_ms, Control._apply_again, self)
        if is_first:
            self.log("could not be applied, and will be tried again", error)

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


class Switch(Control):
    component = "switch"
    _commands = b"OFF", b"ON"
    _states = "OFF", "ON"

    def _checked(self, value: "Any") -> bool:
        if type(value) not in (bool, int) or value not in (0, 1):
            raise ValueError("True or False")
        return bool(value)

    def _parsed(self, payload: bytes) -> bool:
        if payload not in self._commands:
            raise ValueError("it takes %r or %r" % self._commands)
        return payload == self._commands[1]

    def _formatted(self, value: bool) -> str:
        return self._states[value]


class Valve(Switch):
    component = "valve"
    _commands = b"CLOSE", b"OPEN"
    _states = "closed", "open"


class Number(Control):
    """Its values are ints if its minimum, maximum and step all are."""

    component = "number"

    def __init__(
        self,
        system: "ActorSystem",
        name: str,
        config: "dict[str, Any]",
        source: "DurableDict | None",
        **options: "Any",
    ) -> None:
        least, most, step = config["min"], config["max"], config["step"]
        kinds = [type(each) for each in (least, most, step)]
        if not (
            all(kind in (int, float) for kind in kinds)
            and _SMALLEST_STEP <= step <= most - least < float("inf")
        ):
            raise ValueError(
                "%r needs numbers for min, max and step, with the step from %s to "
                "max - min; it has %r, %r and %r"
                % (name, _SMALLEST_STEP, least, most, step)
            )
        self._least, self._most, self._is_whole = least, most, float not in kinds
        super().__init__(system, name, config, source, least, **options)

    def _checked(self, value: "Any") -> "int | float":
        if type(value) in (int, float) and self._least <= value <= self._most:
            if not self._is_whole:
                return float(value)
            if value == int(value):
                return int(value)
        kind = "whole number" if self._is_whole else "number"
        raise ValueError("a %s from %s to %s" % (kind, self._least, self._most))

    def _parsed(self, payload: bytes) -> "int | float":
        # By itself, `float` takes other things on each interpreter.
        mantissa, e, exponent = payload.partition(b"e")
        is_number = mantissa.lstrip(b"-").replace(b".", b"", 1).isdigit() and (
            not e or exponent.lstrip(b"+-").isdigit()
        )
        if not is_number or len(payload) > _LONGEST_NUMBER:
            raise ValueError("it is not a number")
        text = payload.decode()
        return float(text) if e or "." in text else int(text)


class Select(Control):
    component = "select"

    def __init__(
        self,
        system: "ActorSystem",
        name: str,
        choices: "Any",
        source: "DurableDict | None",
        **options: "Any",
    ) -> None:
        choices = self._choices = checked_texts(name, "options", choices)
        if any(each.lower() == "none" for each in choices):
            raise ValueError(
                'Home Assistant would show the option "None" of %r as unknown; call '
                'it something else, such as "Off"' % (name,)
            )
        super().__init__(system, name, {"ops": choices}, source, choices[0], **options)

    def _checked(self, value: "Any") -> "Any":
        if value not in self._choices:
            raise ValueError("one of %r" % (self._choices,))
        return value


class Text(Control):
    component = "text"

    def __init__(
        self,
        system: "ActorSystem",
        name: str,
        longest: int,
        source: "DurableDict | None",
        **options: "Any",
    ) -> None:
        if type(longest) is not int or not 1 <= longest <= MAX_TEXT:
            raise ValueError("the max of %r is from 1 to %d" % (name, MAX_TEXT))
        self._longest = longest
        super().__init__(system, name, {"max": longest}, source, "", **options)

    def payload(self) -> "str | None":
        # Home Assistant has no unknown text, and would show the word.
        return None if self._applied is None else super().payload()

    def _checked(self, value: "Any") -> str:
        if type(value) is not str or len(value) > self._longest:
            raise ValueError("text of up to %d characters" % self._longest)
        return value


def _checked_target(entity: Entity, target: "Target") -> "Target":
    if not isinstance(target, ActorRef) and not is_plain_function(target):
        raise TypeError(
            "the commands of %r go to a plain function or an actor's ref, not %r"
            % (entity, target)
        )
    return target
