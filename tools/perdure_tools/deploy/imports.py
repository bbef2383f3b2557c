"""Refuses an app whose imports work on a laptop and would not on a board."""

import re
from collections.abc import Mapping

from perdure_tools.errors import CommandError

# Those of MP_REGISTER_EXTENSIBLE_MODULE, to which MicroPython prefers a file or folder.
_BUILT_IN = """
array binascii bluetooth collections cryptolib errno hashlib heapq io json machine os
platform random re select socket struct time websocket
""".split()


def refuse_built_in_names(files: Mapping[str, bytes]) -> None:
    for name in files:
        top, is_folder, _ = name.removeprefix("lib/").partition("/")
        module = top if is_folder else re.sub(r"\.m?py$", "", top)
        if not is_folder and module == top:
            continue
        place = "lib/" * name.startswith("lib/") + top
        hides = module in _BUILT_IN or (top == place and module == "asyncio")
        # micropython-lib's os, time and others add to the built-in, as uos or utime.
        source = files.get(place) or files.get(place + "/__init__.py", b"")
        extends = re.search(
            rb"(from|import) +u%b\b" % re.escape(module).encode(), source
        )
        if module == "perdure" or (hides and not extends):
            raise CommandError(
                f"on a board, {place} would take the place of the module {module}. "
                "Rename it, or list it in .perdureignore."
            )
