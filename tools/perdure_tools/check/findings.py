"""What a check has found, and how it is shown."""

from dataclasses import dataclass, field

from perdure_tools.terminal import masked, printable

_MAX_LINE_LENGTH = 400
_MAX_SHOWN = 20


@dataclass
class Findings:
    """An item's first line says what is wrong, and any others are its traceback."""

    # What the new code would fail on.
    failures: list[str] = field(default_factory=list)
    # Recovered state that differs from the old code's.
    differences: list[str] = field(default_factory=list)
    # Why the old code could not take over again.
    irreversible: list[str] = field(default_factory=list)
    # What could not be checked, and why.
    notes: list[str] = field(default_factory=list)
    summary: str = ""
    # The subject's.
    name: str = ""
    # The journal is unsound, or the new code stopped sooner than the old. A note says why.
    is_incomplete: bool = False

    def show(self) -> None:
        lines = [f"{self.name}: {self.summary}" if self.name else self.summary]
        for label, items in self._lists():
            for item in items[:_MAX_SHOWN]:
                first, *rest = item.split("\n")
                lines += [f"  {label}: {first}", *(f"    {line}" for line in rest)]
            if len(items) > _MAX_SHOWN:
                lines.append(f"  {label}: and {len(items) - _MAX_SHOWN:,} more")
        # In one piece, since several threads may be showing theirs.
        print("".join(printable(line) + "\n" for line in lines), end="", flush=True)

    def mask(self, secrets: list[str]) -> None:
        """Hides the secrets, and only then shortens long lines, which could cut one."""
        for _, items in self._lists():
            for place, item in enumerate(items):
                lines = masked(item, secrets).split("\n")
                items[place] = "\n".join(shortened(x, _MAX_LINE_LENGTH) for x in lines)

    def _lists(self) -> list[tuple[str, list[str]]]:
        return [
            ("fails", self.failures),
            ("differs", self.differences),
            ("no way back", self.irreversible),
            ("note", self.notes),
        ]


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("x") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
