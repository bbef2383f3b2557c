"""Compares the files that an app needs with those that a board has."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from perdure.device.settings import SECRETS_FILE_NAME
from perdure_tools.deploy.bundle import SCRIPTS
from perdure_tools.errors import CommandError
from perdure_tools.link.board_link import BoardLink, digest_of

# Names the app's files, so that the next deploy can remove those that it has dropped.
INVENTORY = "perdure-deployed.txt"
# Modules here are the library's, however they came.
_LIBRARY_FOLDERS = ("perdure/", "lib/perdure/")
_MAX_INVENTORY_BYTES = 1 << 17
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Plan:
    """All paths are relative to the board's root."""

    send: dict[str, bytes]
    remove: list[str]
    # Every file and folder that was seen on the board, and whether it is a folder.
    seen: dict[str, bool]


def inventory(files: Iterable[str]) -> dict[str, bytes]:
    names = sorted(name for name in files if not name.startswith(_LIBRARY_FOLDERS))
    return {INVENTORY: "".join(name + "\n" for name in names).encode()}


def make_plan(link: BoardLink, app_files: dict[str, bytes]) -> Plan:
    root, files = link.facts.root, app_files | inventory(app_files)
    seen = link.entries(root) or {}
    deployed: list[str] = []
    if INVENTORY in seen:
        text = link.read_file(root + INVENTORY, _MAX_INVENTORY_BYTES)
        deployed = text.decode(errors="replace").splitlines()
    _look_deeper(link, seen, folders_of([*files, *deployed, *_LIBRARY_FOLDERS]))
    present = {name for name, is_folder in seen.items() if not is_folder}
    stale = sorted(_stale(present, files, deployed))
    _refuse_obstacles(seen, files, stale)
    digests = link.digests(root + name for name in files if name in present)
    send = {
        name: data
        for name, data in files.items()
        if digests.get(root + name) != digest_of(data)
    }
    return Plan(send, stale, seen)


def folders_of(names: Iterable[str]) -> list[str]:
    """Every folder above these files, parents first."""
    found = set()
    for name in names:
        while name := name.rpartition("/")[0]:
            found.add(name)
    return sorted(found)


def _look_deeper(link: BoardLink, seen: dict[str, bool], wanted: list[str]) -> None:
    waiting = [name for name, is_folder in seen.items() if is_folder]
    while waiting:
        folder = waiting.pop()
        in_library = folder.startswith(_LIBRARY_FOLDERS)
        if folder in wanted or (in_library and folder.count("/") < _MAX_DEPTH):
            for name, is_folder in (
                link.entries(link.facts.root + folder) or {}
            ).items():
                seen[f"{folder}/{name}"] = is_folder
                waiting += [f"{folder}/{name}"] * is_folder


def _stale(
    present: set[str], files: dict[str, bytes], deployed: list[str]
) -> Iterator[str]:
    for name in present - set(files):
        stem, suffix = posixpath.splitext(name)
        # A fresh clone lacks the secrets, and the rest is the journal and its like.
        if name == SECRETS_FILE_NAME or name.lower().startswith("perdure-"):
            continue
        if name.isprintable() and (
            name in deployed
            or (name.startswith(_LIBRARY_FOLDERS) and suffix in (".py", ".mpy"))
            or (suffix == ".py" and stem + ".mpy" in files)  # It would be preferred.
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
