"""Brings a board's staging folder to what an update needs, going on from what it has."""

from collections.abc import Callable

from perdure.management import protocol
from perdure.management.protocol import STAGING
from perdure_tools.deploy.plan import folders_of
from perdure_tools.deploy.switch import require_room
from perdure_tools.errors import CommandError
from perdure_tools.link.board_link import digest_of
from perdure_tools.management.remote_board import FOLDER, RemoteBoard
from perdure_tools.management.session import Refused

_ENOSPC = 28
_MAX_DEPTH = 16


def stage(
    board: RemoteBoard, wanted: dict[str, bytes], report: Callable[[int, int], None]
) -> None:
    """`report` is told how many bytes the board has, and of how many."""
    have, folders = _keep_what_fits(board, wanted)
    lacking = {n: data for n, data in wanted.items() if have.get(n) != len(data)}
    rest = {name: data[have.get(name, 0) :] for name, data in lacking.items()}
    done, total = sum(have.values()), sum(map(len, wanted.values()))
    new_folders = len({"", *folders_of(wanted)} - folders)
    try:
        require_room(board, rest, new_folders, "Delete some of the app's files.")
    except CommandError:
        clear(board)
        raise
    try:
        for name, data in lacking.items():
            for size in board.stage(name, data, have.get(name, 0)):
                done += size
                report(done, total)
    except Refused as error:
        clear(board)  # The old app may need the room.
        if error.errno == _ENOSPC:
            raise CommandError(
                f"the filesystem of {board.name} is full. Nothing was changed."
            )
        raise
    for name, digest in _digests(board, list(lacking)).items():
        if digest != digest_of(wanted[name]):
            board.ask(protocol.DISCARD, name)
            raise CommandError(f"{name} on {board.name} did not read back as written")


def clear(board: RemoteBoard) -> None:
    if _keep_what_fits(board, {})[1]:
        board.ask(protocol.DISCARD, "")


def _keep_what_fits(
    board: RemoteBoard, wanted: dict[str, bytes]
) -> tuple[dict[str, int], set[str]]:
    """The size of each file that is the start of a wanted one, and the folders that are
    left. All else is discarded, as the switch would move it into place."""
    found = _walk(board)
    sizes = {n: size for n, size in found.items() if n in wanted and size != FOLDER}
    have = {
        name: sizes[name]
        for name, digest in _digests(board, list(sizes)).items()
        if digest == digest_of(wanted[name][: sizes[name]])
    }
    folders = {n for n in ("", *folders_of(wanted)) if found.get(n) == FOLDER}
    for name in sorted(found.keys() - have.keys() - folders, reverse=True):
        board.ask(protocol.DISCARD, name)
    return have, folders


def _walk(board: RemoteBoard) -> dict[str, int]:
    """By their names within the staging folder, which itself is ""."""
    found, waiting = {}, [""]
    while waiting:
        folder = waiting.pop()
        sizes = board.sizes(f"{board.facts.root}{STAGING}/{folder}".rstrip("/"))
        if sizes is not None:
            found[folder] = FOLDER
        for name, size in (sizes or {}).items():
            path = f"{folder}/{name}".lstrip("/")
            found[path] = size
            waiting += [path] * (size == FOLDER and path.count("/") < _MAX_DEPTH)
    return found


def _digests(board: RemoteBoard, names: list[str]) -> dict[str, bytes]:
    paths = (f"{board.facts.root}{STAGING}/{name}" for name in names)
    return dict(zip(names, board.digests(paths).values()))
