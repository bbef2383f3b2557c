"""The file on a board that says what deploys have sent, and so may replace or remove.

After a heading with the format's version, each line is a digest in hex and a name.
"""

from collections.abc import Mapping

from perdure_tools.link.board_link import digest_of

INVENTORY = "perdure-deployed.txt"
# Modules here are the library's, however they came, and are not listed.
LIBRARY_FOLDERS = ("perdure/", "lib/perdure/")
MAX_INVENTORY_BYTES = 1 << 18
_HEADING = "perdure-deployed 1"


def inventory(files: Mapping[str, bytes]) -> dict[str, bytes]:
    lines = [
        f"{digest_of(data).hex()} {name}"
        for name, data in sorted(files.items())
        if not name.startswith(LIBRARY_FOLDERS)
    ]
    return {INVENTORY: "".join(line + "\n" for line in [_HEADING, *lines]).encode()}


def read_inventory(data: bytes) -> dict[str, str]:
    """Each name's digest in hex. An unknown format lists nothing, which loses nothing."""
    heading, *lines = data.decode(errors="replace").split("\n")
    entries = (line.partition(" ") for line in lines if heading == _HEADING)
    return {name: digest for digest, _, name in entries if name}
