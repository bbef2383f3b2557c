"""Asks the user before a journal is erased."""

import sys
from dataclasses import dataclass

from perdure_tools.errors import CommandError
from perdure_tools.terminal import printable


@dataclass(frozen=True)
class Consent:
    # True if --erase-journal was given.
    given: bool

    def ask(self, situation: str) -> None:
        """Raises `CommandError` unless the user agrees to erase the journal."""
        if self.given:
            return
        warning = f"{situation}, which this would erase"
        if not (sys.stdin and sys.stdin.isatty()):
            raise CommandError(
                f"{warning}. Save it with `perdure backup`, and add --erase-journal."
            )
        print(printable(f"{warning[0].upper()}{warning[1:]}."))
        print("`perdure backup` saves a journal, and `perdure deploy` leaves it alone.")
        try:
            answer = input("Erase it? [y/N] ")
        except EOFError:
            answer = ""
        if answer.strip().lower() not in ("y", "yes"):
            raise CommandError("nothing was written")
