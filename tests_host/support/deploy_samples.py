"""Apps, boards and an interrupted deploy, for the tests of `perdure deploy`."""

import contextlib

from littlefs import LittleFS
from littlefs.context import UserContext

from perdure import __version__
from perdure_tools import cli
from perdure_tools.board import VirtualBoard
from perdure_tools.deploy.inventory import INVENTORY, inventory
from perdure_tools.firmware.frozen import FrozenLibrary, sources_digest
from support.board_scripts import power_cycle
from support.journal_samples import BLOCK, filesystem, journal_of, reserved_files

JOURNAL = journal_of([1, 2])


def write_app(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def board_with(path, interpreter, files=None, journal=JOURNAL, **options):
    on_board = {
        "/" + name: content if isinstance(content, bytes) else content.encode()
        for name, content in (files or {}).items()
    }
    path.write_bytes(filesystem(1408, journal, on_board))
    return VirtualBoard(path, interpreter=interpreter, **options)


def frozen_stand_in(mark=None, modules=None):
    """Files for a board. The unix port cannot freeze, so a folder takes that place."""
    if mark is None:
        mark = FrozenLibrary(__version__, sources_digest()).mark()
    modules = modules or {
        "perdure/__init__.py": f"__version__ = {__version__!r}".encode(),
        "_perdure_frozen.py": f"MARK = {mark!r}".encode(),
    }
    return {
        "boot.py": b"import sys\nsys.path[1] = '/a.frozen'",
        **{"a.frozen/" + name: data for name, data in modules.items()},
    }


def files_on(board):
    """The board's files, except the journal, which must be as `board_with` left it."""
    files = all_files_on(board)
    for name, block in reserved_files(JOURNAL).items():
        assert files.pop("perdure-journal/" + name) == block
    return files


def all_files_on(board):
    context = UserContext(buffer=bytearray(board.flash_path.read_bytes()))
    littlefs = LittleFS(context, mount=False, block_size=BLOCK, block_count=0)
    littlefs.mount()
    files = {}
    for folder, _, names in littlefs.walk("/"):
        for name in names:
            with littlefs.open(f"{folder}/{name}", "rb") as file:
                files[f"{folder}/{name}".lstrip("/")] = file.read()
    return files


def _version(word, helper):
    """Every part says which version it is of, so that a mixture shows."""
    return {
        "boot.py": f"said = ['{word}']",
        "main.py": f"import shared, {helper}\n"
        f"said += ['{word}', shared.WORD, {helper}.WORD, open('word.txt').read()]\n"
        "print('booted', *said)",
        "shared.py": f"WORD = '{word}'",
        helper.replace(".", "/") + ".py": f"WORD = '{word}'",
        "word.txt": word,
    }


OLD, NEW = _version("old", "dropped.helper"), _version("new", "added.deep.helper")
_NEW_NAMES = {"boot.py", "main.py", "shared.mpy", "added/deep/helper.mpy", "word.txt"}


@contextlib.contextmanager
def upgrade(folder, interpreter, seed=0):
    """A board that runs OLD, and a function that deploys NEW to it."""
    app = write_app(folder / "app", NEW)
    files = OLD | inventory({name: text.encode() for name, text in OLD.items()})
    with board_with(folder / "flash", interpreter, files, seed=seed) as board:
        assert version_booted(board) == "old"
        command = ["deploy", str(app), "--port", board.port, "--no-follow"]
        yield board, lambda: cli.main(command)


def version_booted(board):
    words = board.wait_for(r"^booted (.*)|Error")[0].split()[1:]
    assert words in (["old"] * 5, ["new"] * 5), f"a mixture: {words}"
    return words[0]


def assert_upgraded(board):
    assert set(files_on(board)) == _NEW_NAMES | {INVENTORY}


def cut_during_upgrade(folder, interpreter, operation, tear, deploy_again):
    """The version that boots afterwards, or None if the deploy ended before the cut."""
    with upgrade(folder, interpreter, seed=operation) as (board, deploy):
        board.cut_power_in_flash(operation, tear)
        if deploy() == 0:
            return None
        assert board.wait_until_off()
        # The next boot may have work to finish, and that is cut too.
        board.cut_power_in_flash(1 + operation % 5, tear)
        board.power_on()
        while not board.why_off and "booted" not in (board.read_line(0.01) or ""):
            pass
        power_cycle(board)
        version = version_booted(board)
        files_on(board)
        if deploy_again:
            assert deploy() == 0
            power_cycle(board)
            assert version_booted(board) == "new"
            assert_upgraded(board)
        return version


def assert_refused(outcome, text):
    assert outcome.status == 1
    assert text in outcome.err and outcome.err.count("\n") == 1
