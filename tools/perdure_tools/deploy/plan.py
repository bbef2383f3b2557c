"""Compares the files that an app needs with those that a board has.

A file is the board's own if no deploy sent it, or if it has changed since. Such code and
settings are replaced by the app's, and a copy is kept. Such data stays as it is.
"""

import posixpath
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME
from perdure.management.protocol import FLEET_SECRET_FILE
from perdure_tools.deploy.bundle import SCRIPTS
from perdure_tools.deploy.inventory import (
    INVENTORY,
    LIBRARY_FOLDERS,
    MAX_INVENTORY_BYTES,
    inventory,
    read_inventory,
)
from perdure_tools.deploy.main_scripts import APP_MAIN
from perdure_tools.deploy.provenance import describes_app
from perdure_tools.errors import CommandError
from perdure_tools.link.board_link import BoardFiles, digest_of
from perdure_tools.packing import source_map, texts

_KEPT = "perdure-kept"
_MAX_KEPT_BYTES = 1 << 20
_MAX_DEPTH = 8
_LIBRARY_FILES = ".py", ".mpy", source_map.FILE, texts.FILE


@dataclass(frozen=True)
class Plan:
    """All paths are relative to the board's root."""

    send: dict[str, bytes]
    remove: list[str]
    # Every file and folder that was seen on the board, and whether it is a folder.
    seen: dict[str, bool]
    # The board's own files: those that `send` copies to `kept_in`, and those that stay.
    kept: list[str]
    kept_in: str
    left: list[str]


def make_plan(
    link: BoardFiles, files: dict[str, bytes], overwrite: Collection[str] = ()
) -> Plan:
    """`overwrite` names data files that are to replace the board's own."""
    root = link.facts.root
    seen = link.entries(root) or {}
    deployed: dict[str, str] = {}
    listing = b""
    if seen.get(INVENTORY) is False:
        listing = link.read_file(root + INVENTORY, MAX_INVENTORY_BYTES)
        deployed = read_inventory(listing)
    wanted = [*files, *deployed, *LIBRARY_FOLDERS, _KEPT + "/"]
    _look_deeper(link, seen, folders_of(wanted))
    present = {name for name, is_folder in seen.items() if not is_folder}
    stale = sorted(_stale(present, files, deployed))
    at_stake = sorted(present.intersection([*files, *stale]))
    digests = dict(zip(at_stake, link.digests(root + n for n in at_stake).values()))
    send = {n: data for n, data in files.items() if digests.get(n) != digest_of(data)}

    own = [
        name
        for name in at_stake
        if not name.startswith(LIBRARY_FOLDERS)
        and not (describes_app(name) or name == FLEET_SECRET_FILE)
        and digests[name].hex() != deployed.get(name)
    ]
    in_the_way = [name for name in own if name in send or name in stale]
    kept = [name for name in in_the_way if _is_code_or_settings(name)]
    left = [name for name in in_the_way if name not in kept and name not in overwrite]
    send = {name: data for name, data in send.items() if name not in left}
    stale = [name for name in stale if name not in left]
    # Leave the board's own files out of the inventory, even those equal to the app's.
    ours = inventory(
        {n: data for n, data in files.items() if n in send or n not in own}
    )
    if ours[INVENTORY] != listing:
        send |= ours
    kept_in = _unused_folder(seen)
    for name in kept:
        send[f"{kept_in}/{name}"] = link.read_file(root + name, _MAX_KEPT_BYTES)
    _refuse_obstacles(seen, files | send, stale)
    return Plan(send, stale, seen, kept, kept_in, left)


def _is_code_or_settings(name: str) -> bool:
    return name.endswith((".py", ".mpy")) or name in (FILE_NAME, SECRETS_FILE_NAME)


def _unused_folder(seen: dict[str, bool]) -> str:
    number = 1
    while f"{_KEPT}/{number}" in seen:
        number += 1
    return f"{_KEPT}/{number}"


def folders_of(names: Iterable[str]) -> list[str]:
    """Every folder above these files, parents first."""
    found = set()
    for name in names:
        while name := name.rpartition("/")[0]:
            found.add(name)
    return sorted(found)


def _look_deeper(link: BoardFiles, seen: dict[str, bool], wanted: list[str]) -> None:
    waiting = [name for name, is_folder in seen.items() if is_folder]
    while waiting:
        folder = waiting.pop()
        in_library = folder.startswith(LIBRARY_FOLDERS)
        if folder in wanted or (in_library and folder.count("/") < _MAX_DEPTH):
            for name, is_folder in (
                link.entries(link.facts.root + folder) or {}
            ).items():
                seen[f"{folder}/{name}"] = is_folder
                waiting += [f"{folder}/{name}"] * is_folder


def _stale(
    present: set[str], files: dict[str, bytes], deployed: Collection[str]
) -> Iterator[str]:
    for name in present - set(files):
        stem, suffix = posixpath.splitext(name)
        # Never stale: the secrets, which a fresh clone lacks, and Perdure's data files.
        is_of_app = name == APP_MAIN or describes_app(name)
        is_data = name.lower().startswith("perdure-") and not is_of_app
        if name == SECRETS_FILE_NAME or is_data:
            continue
        if name.isprintable() and (
            name in deployed
            or (name.startswith(LIBRARY_FOLDERS) and name.endswith(_LIBRARY_FILES))
            # MicroPython would import the .py instead.
            or (suffix == ".py" and stem + ".mpy" in files)
        ):
            yield name


def _refuse_obstacles(
    seen: dict[str, bool], files: dict[str, bytes], stale: list[str]
) -> None:
    # Folders go with their last stale file.
    going, needed = {*stale, *folders_of(stale)}, folders_of(files)
    going -= set(folders_of(name for name in seen if name not in going))
    obstacles = [name for name in needed if seen.get(name) is False]
    obstacles += [name for name in files if seen.get(name)]
    # An import prefers a folder to a module of the same name, and / to /lib.
    modules = [name for name in files if name.endswith((".py", ".mpy"))]
    hidden = [name.rpartition(".")[0] for name in modules if name not in SCRIPTS]
    if "lib/perdure" in needed:
        hidden.append("perdure")
        obstacles += [name for name in ("perdure.py", "perdure.mpy") if name in seen]
    obstacles += [
        n for n in hidden if seen.get(n) and n not in going and n not in needed
    ]
    if obstacles:
        raise CommandError(
            f"/{obstacles[0]} on the board is in the way of the app's files. "
            "Remove it with mpremote, or rename the app's."
        )
