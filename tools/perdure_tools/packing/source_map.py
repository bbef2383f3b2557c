"""What a laptop needs to give back the names, files and texts of one packing.

It is JSON, compressed with zlib. Later releases must go on reading each format.
"""

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

FILE = "perdure/source.map"
MAX_BYTES = 1 << 18
_MAX_JSON_BYTES = 1 << 22
_FORMAT = 1


@dataclass
class Function:
    """A function or a class, with its first and last line in the source."""

    name: str
    first: int
    last: int
    # Whether its frames show its own name, and not its file's.
    is_named: bool
    # For each short name in it, the attributes that it stands for.
    attributes: Mapping[str, list[str]]


def innermost(functions: Iterable[Function], line: int) -> Function | None:
    around = (each for each in functions if each.first <= line <= each.last)
    return max(around, key=lambda each: each.first, default=None)


@dataclass(frozen=True)
class SourceMap:
    # Such as "perdure@1a2b3c4d".
    packing: str
    # By file.
    functions: Mapping[str, list[Function]]
    # By part, for each line of its top level: that line, and the file and line it was.
    top_levels: Mapping[str, list[tuple[int, str, int]]]
    # By their offsets in messages.txt.
    texts: Mapping[int, str]
    # The settings, such as "mqtt", that need code which was left out.
    settings_left_out: list[str]

    def to_bytes(self) -> bytes:
        functions = {
            path: [list(vars(each).values()) for each in found]
            for path, found in self.functions.items()
        }
        fields = vars(self) | {"format": _FORMAT, "functions": functions}
        return zlib.compress(json.dumps(fields, separators=(",", ":")).encode(), 9)


def read_map(data: bytes) -> SourceMap | None:
    """None if it is damaged, or in a later format."""
    try:
        inflater = zlib.decompressobj()
        fields = json.loads(inflater.decompress(data, _MAX_JSON_BYTES))
        if not inflater.eof or fields["format"] != _FORMAT:
            return None
        return SourceMap(
            str(fields["packing"]),
            {
                str(path): [
                    Function(
                        str(name),
                        int(first),
                        int(last),
                        bool(is_named),
                        {str(k): [*map(str, v)] for k, v in names.items()},
                    )
                    for name, first, last, is_named, names in found
                ]
                for path, found in fields["functions"].items()
            },
            {
                str(part): [(int(at), str(path), int(line)) for at, path, line in lines]
                for part, lines in fields["top_levels"].items()
            },
            {int(offset): str(text) for offset, text in fields["texts"].items()},
            [str(name) for name in fields["settings_left_out"]],
        )
    except (
        zlib.error,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        OverflowError,
    ):
        return None
