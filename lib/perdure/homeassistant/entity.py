"""What all entities share: a name, an id, a description, and what is due to be sent."""

import json
from binascii import crc32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.homeassistant.bridge import Bridge

# The bits of `Entity.due`: its description, its state again, and a state that is new.
CONFIG = 1
REPEAT = 2
CHANGE = 4
# The state that Home Assistant shows as unknown, and the longest that it takes.
UNKNOWN = "None"
MAX_TEXT = 255

_MAX_DESCRIPTION = 4096
_MAX_PLAIN_ID = 32
_LETTERS_AND_DIGITS = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


class Entity:
    # Home Assistant's name for this kind.
    component = ""
    # The last level of its command topic, if it takes commands.
    verb = ""
    # The store's value that it shows, if any.
    source: "Any" = None
    # Set if the settings name a broker.
    bridge: "Bridge | None" = None
    due = 0
    # No change is published before this `now_ms`.
    quiet_until_ms = 0

    def __init__(
        self,
        system: "ActorSystem",
        name: str,
        config: "dict[str, Any]",
        *,
        device_class: "str | None" = None,
        icon: "str | None" = None,
        category: "str | None" = None,
        extra: "dict[str, Any] | None" = None,
    ) -> None:
        """`config` has this kind's keys of MQTT discovery, in their short forms."""
        from perdure.homeassistant.classes import check_description

        self._system = system
        self.name = checked_name(name)
        self.id = self.component + "/" + _id_of(name)
        config["name"] = name
        for key, value in (
            ("dev_cla", device_class),
            ("ic", icon),
            ("ent_cat", category),
        ):
            if value is not None:
                config[key] = value
        check_description(self, config)
        config.update(extra or {})
        # As text, which takes a fraction of a dict's heap.
        self.description = json.dumps(config)
        if len(self.description) > _MAX_DESCRIPTION:
            raise ValueError(
                "the JSON that describes %r has over %d characters"
                % (self, _MAX_DESCRIPTION)
            )

    def __repr__(self) -> str:
        return "%s %r" % (self.component, self.name)

    def payload(self) -> "str | None":
        """The state to publish, if there is one."""
        return None

    def payload_sent(self) -> None:
        """The last `payload` is on its way."""

    def poll(self, now_ms: int) -> "int | None":
        """Do what is due. Returns the `now_ms` of the next call, if one is needed."""
        return None

    def source_changed(self) -> None:
        """This may have interrupted the dispatcher, as `count_pulses` does."""
        self.mark_changed()

    def obey(self, payload: bytes) -> None:
        """Carry out a command. Raises `ValueError` for one that is wrong."""
        raise NotImplementedError

    def make_safe(self) -> None:
        """The board is about to sleep or stop."""

    def mark_changed(self) -> None:
        if self.bridge and not self.due & CHANGE:
            self.bridge.wake()
            self.due |= CHANGE

    def log(self, what: str, error: "Exception | None" = None) -> None:
        system = self._system
        system.log(system.system_guardian, "%r %s" % (self, what), error)


def checked_name(name: str) -> str:
    if type(name) is not str:
        raise TypeError("a name is text, not %r" % (name,))
    if not name.strip() or len(name) > MAX_TEXT:
        raise ValueError(
            "a name is 1 to %d characters and not blank, unlike %r"
            % (MAX_TEXT, name[:40])
        )
    return name


def checked_texts(entity: "Any", what: str, texts: "Any") -> "tuple[str, ...]":
    """The options of a select, or the types of an event."""
    is_valid = isinstance(texts, (list, tuple)) and all(
        type(each) is str and each.strip() and len(each) <= MAX_TEXT for each in texts
    )
    if not is_valid or not texts or len(set(texts)) < len(texts):
        raise ValueError(
            "the %s of %r are a list of different texts, each of 1 to %d characters, "
            "unlike %r" % (what, entity, MAX_TEXT, texts)
        )
    return tuple(texts)


def _id_of(name: str) -> str:
    """Letters, digits and hyphens. An underscore parts it from the device's id."""
    data = name.encode()
    plain = bytes(each if each in _LETTERS_AND_DIGITS else 45 for each in data)
    if len(plain) <= _MAX_PLAIN_ID and b"-" not in plain:
        return name
    return "%s-%s" % (plain[:_MAX_PLAIN_ID].decode(), hex(crc32(data))[2:])
