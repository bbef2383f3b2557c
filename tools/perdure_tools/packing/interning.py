"""Interns strings as names (qstrs), while the board's table has unused room.

A string takes about 20 bytes more than a name does. But the table doubles when it is full.
"""

import builtins
from collections.abc import Collection

from perdure_tools.packing.bytecode import Mpy
from perdure_tools.packing.vocabulary import FREE_NAMES, firmware_names

# The numbers of names at which the table grows, by 4 KiB and then by 9 KiB.
_STEPS = 620, 1260
_LEFT_FOR_THE_APP = 360
_LONGEST_NAME = 255


def intern_strings(staying: Collection[Mpy], everything: Collection[Mpy]) -> None:
    """A name is never freed, so only the strings of the parts that stay become names."""
    in_rom = {
        name.encode() for name in (*firmware_names(), *FREE_NAMES, *dir(builtins))
    }
    names = {name for mpy in everything for name in mpy.spelt_names()} - in_rom
    limit = _STEPS[1] - _LEFT_FOR_THE_APP if len(names) > _STEPS[0] else 0
    for mpy in staying:
        for text in mpy.strings:
            if len(names) < limit and len(text) <= _LONGEST_NAME and b"\0" not in text:
                mpy.index_of(text)
                names.add(text)
