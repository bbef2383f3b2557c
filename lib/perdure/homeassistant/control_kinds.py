"""The values that each kind of control takes, and how MQTT spells them."""

from perdure.homeassistant.controls import Control
from perdure.homeassistant.entity import MAX_TEXT, checked_texts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.store.durable_dict import DurableDict

_LONGEST_NUMBER = 32
_SMALLEST_STEP = 0.001  # Home Assistant's.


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
