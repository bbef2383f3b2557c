"""Takes an entry's value apart into fields, and gives each field a column's name."""

from collections.abc import Iterable, Iterator
from typing import Any

from perdure_tools.errors import CommandError
from perdure_tools.journal.payloads import Instance, as_text

FIXED_COLUMNS = "sequence_nr", "time"
MAX_FIELDS = 1000
# A longer list is one field.
_LONGEST_SPLIT = 16

# The keys that lead to a field. One that is not text is its text in a tuple, so that the
# keys 1 and "1" stay apart.
Key = str | tuple[str]
FieldPath = tuple[Key, ...]


def fields_of(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    if isinstance(value, Instance):
        yield (*path, ("class",)), value.name
        items = value.fields.items()
    elif isinstance(value, dict) and (value or not path):
        items = value.items()
    elif isinstance(value, list | tuple) and 0 < len(value) <= _LONGEST_SPLIT:
        path, items = path or (("value",),), dict(enumerate(value)).items()
    else:
        yield path, value
        return
    for key, item in items:
        step = key if isinstance(key, str) else (as_text(key),)
        yield from fields_of(item, (*path, step))


def require_few(paths: dict[FieldPath, Any]) -> None:
    if len(paths) > MAX_FIELDS:
        raise CommandError(
            f"the entries have over {MAX_FIELDS:,} different fields. "
            "`perdure export --format jsonl` takes any number."
        )


def column_names(paths: Iterable[FieldPath]) -> dict[FieldPath, str]:
    """In the same order. No two are alike, and none is like a fixed column's."""
    names = dict.fromkeys(paths, "")
    taken = set(FIXED_COLUMNS)
    # A value that has no fields is first to get its name.
    for path in sorted(names, key=bool):
        keys = (key if isinstance(key, str) else key[0] for key in path)
        plain = ".".join(keys) if path else "value"
        if plain in FIXED_COLUMNS or not plain:
            plain = f"value.{plain}"
        name, copies = plain, 1
        while name in taken:
            copies += 1
            name = f"{plain} ({copies})"
        names[path] = name
        taken.add(name)
    return names
