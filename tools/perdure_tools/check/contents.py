"""What a journal holds, as far as a check needs to know."""

import contextlib
import re
from dataclasses import dataclass, field

from perdure import codec
from perdure.persistence.values import OFFSETS_PREFIX
from perdure.store.timeline import CLOCK_ID
from perdure_tools.check.child.protocol import CONTROL_PREFIX
from perdure_tools.journal.image import Image
from perdure_tools.journal.payloads import decode
from perdure_tools.journal.salvage import History

# As an ESP32's and an RP2's are written in a node's name.
_CHIP_ID = re.compile(r"(?<![0-9a-f])([0-9a-f]{12}|[0-9a-f]{16})(?![0-9a-f])")
_CLASS_TAG = b"\xd8\x1b"


@dataclass
class Contents:
    # The highest number of each id that holds anything.
    highest: dict[str, int] = field(default_factory=dict)
    # The lowest number that is still there.
    lowest: dict[str, int] = field(default_factory=dict)
    # The kind of each id that is a value.
    kinds: dict[str, str] = field(default_factory=dict)
    # By id, the number and the hex of the last event of each class and version.
    samples: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
    damage: list[str] = field(default_factory=list)

    def chip_id(self) -> str | None:
        """That of the board, if the ids are named after exactly one."""
        found = {each for name in self.highest for each in _CHIP_ID.findall(name)}
        return found.pop() if len(found) == 1 else None

    def count_after(self, name: str, offset: int) -> int:
        return max(
            0, self.highest.get(name, 0) - max(offset, self.lowest.get(name, 1) - 1)
        )


def read_contents(image: Image) -> Contents:
    """Raises `CommandError` if the image is no journal."""
    survey = image.survey()
    contents = Contents(damage=survey.damage)
    for history in survey.ids:
        name, events = history.persistence_id, history.events
        is_internal = name in (CLOCK_ID, "$homeassistant") or name.startswith(
            OFFSETS_PREFIX
        )
        if is_internal or not history.named or not (events or history.snapshots):
            continue
        latest = decode(events[-1].payload) if events else None
        if name == "$controls" and isinstance(latest, dict):
            for key in latest:
                contents.highest[CONTROL_PREFIX + key] = history.highest
                contents.kinds[CONTROL_PREFIX + key] = history.kind
        elif latest is not None or not name.startswith(
            "$timer:"
        ):  # Else it is at rest.
            contents.highest[name] = history.highest
            contents.lowest[name] = history.deleted_to + 1
            contents.samples[name] = _samples(history)
            if history.kind:
                contents.kinds[name] = history.kind
    return contents


def _samples(history: History) -> list[tuple[int, str]]:
    last: dict[tuple[str, int], tuple[int, bytes]] = {}

    def note(name: str, version: int, fields: object) -> None:
        last[name, version] = event.sequence_nr, event.payload

    for event in history.events:
        if _CLASS_TAG in event.payload:
            with contextlib.suppress(codec.CodecError):
                codec.decode(event.payload, note)
    return [(number, payload.hex()) for number, payload in sorted(set(last.values()))]
