"""What a board must remember of what it has told Home Assistant, in the store.

docs/data-formats.md#home-assistant has the keys.
"""

from perdure.errors import JournalError
from perdure.homeassistant.controls import CONTROLS
from perdure.store.durable_dict import DurableDict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.homeassistant.entity import Entity

# Values of `expiry_s`, for a board that stays awake and one that only a pin wakes.
AWAKE = 0
NEVER = -1

# The oldest of those that the app no longer has are forgotten beyond this.
_MAX_IDS = 128
# For the wake, the radio and the connection. A sleep's clock may also be 12% slow.
_WAKING_S = 30


class Record:
    def __init__(self, system: "ActorSystem") -> None:
        self._system = system
        self._stored = system.store.open(DurableDict, "$homeassistant")
        # How long a sleeping board's states hold.
        self.expiry_s: int = self._stored.get("expiry_s", AWAKE)

    def note_entities(self, entities: "list[Entity]") -> "list[str]":
        """Call it before they are announced. Returns the ids of those that are gone."""
        ids = [each.id for each in entities]
        known = self._stored.get("entities", "").split()
        new = [each for each in ids if each not in known]
        if new:
            self._save("entities", " ".join((known + new)[-_MAX_IDS:]))
        return [each for each in known if each not in ids]

    def forget_removed(self, entities: "list[Entity]") -> None:
        controls = self._system.store.open(DurableDict, CONTROLS)
        try:
            for each in self.note_entities(entities):
                if each in controls:
                    del controls[each]
        except JournalError:
            return  # It is tried again when Home Assistant next starts.
        self._save("entities", " ".join(each.id for each in entities))

    def note_sleep(self, ms: "int | None") -> bool:
        """True if `expiry_s` has changed. Sleeps of about one length share one, since
        Home Assistant shows a sensor as unavailable for an instant at each change."""
        if ms is None:
            return self.set_expiry(NEVER)
        needed_s = ms // 1000 + ms // 8000 + _WAKING_S
        if needed_s <= self.expiry_s <= 2 * needed_s:
            return False
        return self.set_expiry(needed_s + needed_s // 8)

    def set_expiry(self, expiry_s: int) -> bool:
        is_new, self.expiry_s = expiry_s != self.expiry_s, expiry_s
        if is_new:
            self._save("expiry_s", expiry_s)
        return is_new

    def _save(self, key: str, value: "Any") -> None:
        """A journal that fails must not keep the board from saying so."""
        try:
            self._stored[key] = value
        except JournalError as error:
            system = self._system
            system.log(system.system_guardian, "could not store its device", error)
