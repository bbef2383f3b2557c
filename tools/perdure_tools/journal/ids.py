"""Finds the id that a user has typed."""

import difflib
import unicodedata

from perdure_tools.errors import CommandError
from perdure_tools.journal.salvage import History
from perdure_tools.journal.survey import Survey

_MOST_LISTED = 12


def find_id(found: Survey, typed: str, origin: str) -> History:
    """Spaces around it, and how its accents are encoded, count only if two ids differ so."""
    if exact := found.history(typed):
        return exact
    alike = [each for each in found.ids if _plain(each.persistence_id) == _plain(typed)]
    if len(alike) == 1:
        return alike[0]
    names = {each.persistence_id.casefold(): each.persistence_id for each in found.ids}
    if close := difflib.get_close_matches(typed.casefold(), names, 1, 0.75):
        hint = f"did you mean {names[close[0]]!r}?"
    else:
        hint = f"it has {listed([each.persistence_id for each in found.ids])}"
    raise CommandError(f"{origin} has no id {typed!r}; {hint}")


def only_id(found: Survey, origin: str) -> History:
    """The app's one id, beside which the library may have some of its own."""
    own = [each for each in found.ids if not each.persistence_id.startswith("$")]
    if not own:
        raise CommandError(f"{origin} has no values or events")
    if len(own) > 1:
        names = listed([each.persistence_id for each in own])
        raise CommandError(f"{origin} has {names}. Choose one with --id.")
    return own[0]


def listed(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_LISTED])) or "none"
    more = len(names) - _MOST_LISTED
    return f"{shown} and {more:,} more" if more > 0 else shown


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()
