"""Joins the parts into two files, which halves the flash that the library takes.

LittleFS gives each file of over 512 bytes whole blocks of 4 KiB. An update over the network
needs room for two libraries, which a Pico W otherwise lacks.
"""

import re
from collections.abc import Callable, Mapping
from importlib.resources import files

# Two, so that their sizes tell how much of the code stays in the heap.
STAYING, START_UP = "perdure/_staying.mpy", "perdure/_start_up.mpy"
_PART = re.compile(r"perdure/(_\d+(s?))\.mpy")
_READER = "perdure_tools/packing/onboard_parts.py"


def join_parts(
    packed: Mapping[str, bytes], compile: Callable[[str, bytes], bytes]
) -> dict[str, bytes]:
    joined, index = {STAYING: b"", START_UP: b""}, " "
    for path, data in packed.items():
        if found := _PART.fullmatch(path):
            path = START_UP if found[2] else STAYING
            index += f"{found[1]} {len(joined[path])} "
        joined[path] = joined.get(path, b"") + data
    source = (files(__package__) / "onboard_parts.py").read_text("utf-8")
    source += f"_INDEX = {index.encode()!r}\n"
    joined["perdure/_parts.mpy"] = compile(_READER, source.encode())
    return {path: data for path, data in joined.items() if data}
