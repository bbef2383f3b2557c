"""Show what is installed, which board is attached, and the state of its journal.

The board's app is stopped meanwhile, and then restarted. Nothing is written. The exit
status is 1 if there is no board, or if something is wrong with it.

With --to the app runs on. A pattern gives one table, with a line for each board.
"""

import argparse
import platform
from importlib import metadata

import perdure
from perdure_tools.deploy import heap
from perdure_tools.deploy.app import MAX_FILE_BYTES
from perdure_tools.deploy.bundle import SCRIPTS
from perdure_tools.deploy.compiler import compiler_for, installed_compilers
from perdure_tools.deploy.inventory import (
    INVENTORY,
    LIBRARY_FOLDERS,
    MAX_INVENTORY_BYTES,
    read_inventory,
)
from perdure_tools.deploy.maps import MAP_PATHS, files_of
from perdure_tools.deploy.placing import frozen_on
from perdure_tools.deploy.preflight import require_room_for_journal, settings_on
from perdure_tools.errors import CommandError
from perdure_tools.journal.crashes import crash_lines, decoded_log
from perdure_tools.journal.image import Image
from perdure_tools.journal.on_board import BoardJournal
from perdure_tools.journal.payloads import as_text, decode
from perdure_tools.journal.report import contents
from perdure_tools.journal.values import is_value
from perdure_tools.journal.wear import held_bytes
from perdure_tools.link.board_link import BoardLink
from perdure_tools.link.connection import connect
from perdure_tools.link.ports import add_port_option
from perdure_tools.management.journal_copy import copy_journal
from perdure_tools.management.journals import names_several
from perdure_tools.management.reach import add_reach, fleet_of, visit
from perdure_tools.management.report import Health, health_of, rows_of, show_table
from perdure_tools.management.session import Away
from perdure_tools.packing.source_map import MAX_BYTES, read_map
from perdure_tools.terminal import complain, printable, remark
from perdure_tools.toolchain.interpreters import HOW_TO_GET_MICROPYTHON, find_builds

_MOST_VALUES = 8

_LIBRARY = """
def library():
    sys.modules.pop('perdure', None)
    try:
        import perdure
        return perdure.__version__, perdure.__file__.rpartition('/')[0]
    except Exception as error:
        return None, repr(error)
"""
_SIZES = """
def size_of(path):
    try:
        return os.stat(path)[6]
    except OSError:
        return 0
def sizes_in(root, folder, found):
    for name, is_folder in (entries(root + folder) or {}).items():
        feed()
        name = folder + '/' + name
        if is_folder:
            sizes_in(root, name, found)
        else:
            found[name] = size_of(root + name)
    return found
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_port_option(parser)
    add_reach(parser).add_argument(
        "--forget",
        action="store_true",
        help="stop waiting for the boards of these that are away, as they are gone",
    )


def run(args: argparse.Namespace) -> int:
    if args.to:
        return (
            _show_fleet(args)
            if names_several(args) or args.forget
            else _show_remote(args)
        )
    _show_installed()
    with connect(args.port) as link:
        print()
        # First, since the library that is imported for its version stays on the heap.
        free_kib = _free_heap_kib(link)
        _show_board(link)
        link.facts.require_supported()
        journal = BoardJournal(link)
        log = decoded_log(journal.crash_log(), files_of(link))
        crashes = list(crash_lines(log, tracebacks=False))
        for number, line in enumerate(crashes or ["none"]):
            _row("" if number else "Crashes", line)
        image = journal.read()
        if image is not None:
            _show_journal(image)
        settings = settings_on(link, {})
        _require_code_for(link, settings)
        if settings.jetstream:
            _row("Journal", "boot() keeps it on JetStream; values stay on the flash")
        elif image is None:
            require_room_for_journal(link, settings.journal_kib)
            _row("Journal", "none yet; perdure.boot() or open_store() makes one")
        need = heap.estimate(_code_sizes(link), settings)
        if need and free_kib:
            _row("App", f"needs {need}")
            heap.check_fit(need, free_kib, "the board", refuse=True)
    return 0


def _show_fleet(args: argparse.Namespace) -> int:
    with fleet_of(args) as fleet:
        found = visit(fleet, args, health_of)
        show_table(found)
        for name, health in list(found.items()):
            if isinstance(health, Away) and args.forget and fleet.is_known(name):
                fleet.forget(name)
                remark(f"forgot {name}")
                del found[name]
            elif isinstance(health, CommandError):
                complain(str(health))
    is_well = all(isinstance(each, Health) and each.is_well for each in found.values())
    return int(not is_well)


def _show_remote(args: argparse.Namespace) -> int:
    with fleet_of(args) as fleet:
        visits = visit(
            fleet, args, lambda board: (health_of(board), copy_journal(board))
        )
    ((name, found),) = visits.items()
    if isinstance(found, CommandError):
        raise found
    health, image = found
    for title, text in rows_of(name, health):
        _row(title, text)
    if image is None:
        _row("Journal", "none open on its flash")
    else:
        _show_journal(image)
    if not (health.is_well or args.safe_mode):
        raise CommandError(
            "its app is not running. If that has crashed, `perdure deploy --to` sends a "
            "fix."
        )
    return 0


def _free_heap_kib(link: BoardLink) -> int | None:
    try:
        link.facts.require_supported()
        settings = settings_on(link, {})
    except CommandError:
        return None  # It is reported after the rows that describe the board.
    return heap.free_heap_kib(link, bool(settings.wifi))


def _code_sizes(link: BoardLink) -> dict[str, int]:
    """Of the library that imports would find, and the modules that were deployed."""
    read, root = files_of(link), link.facts.root
    link.run(_SIZES)
    sizes: dict[str, int] = {}
    # Firmware that has the library comes before /lib.
    for folder in LIBRARY_FOLDERS[: 1 if frozen_on(link) else None]:
        sizes = sizes or link.ask(f"sizes_in({root!r}, {folder[:-1]!r}, {{}})")
    for name in read_inventory(read(INVENTORY, MAX_INVENTORY_BYTES)):
        if name.endswith((".py", ".mpy")) and name not in SCRIPTS:
            sizes[name] = link.ask(f"size_of({root + name!r})")
    scripts = {name: read(name, MAX_FILE_BYTES) for name in SCRIPTS}
    try:
        return sizes | heap.code_sizes(scripts, compiler_for(link.facts.mpy))
    except CommandError:  # Someone has copied on a script that does not compile.
        return sizes | heap.code_sizes(scripts, None)


def _require_code_for(link: BoardLink, settings: object) -> None:
    maps = (read_map(files_of(link)(path, MAX_BYTES)) for path in MAP_PATHS)
    for name in (name for found in maps if found for name in found.settings_left_out):
        if getattr(settings, name, None):
            raise CommandError(
                f'the app cannot boot: the board\'s settings have "{name}", and the '
                "app was deployed without it. Add it to the app's, and deploy again."
            )


def _show_journal(image: Image) -> None:
    found = image.survey()
    share = held_bytes(found) / max(1, found.capacity_bytes)
    state = "damaged" if found.damage else "sound"
    size_kib = len(image.data) // 1024
    _row("Journal", f"{state}; {size_kib} KiB, {share:.0%} in use; {contents(found)}")
    values = [each for each in found.ids if is_value(each)]
    for number, each in enumerate(values[:_MOST_VALUES]):
        now = as_text(decode(each.events[-1].payload)) if each.events else "(lost)"
        line = f"{each.persistence_id} ({each.kind}): {now}"
        _row("" if number else "Values", line[:61] + "..." if line[64:] else line)
    if values[_MOST_VALUES:]:
        _row("", f"and {len(values) - _MOST_VALUES:,} more; see `perdure inspect`")
    if found.damage:
        raise CommandError("the journal is damaged. `perdure inspect` shows where.")


def _show_installed() -> None:
    _row("Perdure", f"{perdure.__version__}, on Python {platform.python_version()}")
    for package in ("mpremote", "esptool"):
        try:
            _row(package, metadata.version(package))
        except metadata.PackageNotFoundError:
            _row(package, "missing; install Perdure again with pip")
    compilers = [
        f"{each.release}, writes .mpy {each.version[0]}.{each.version[1]}"
        for each in installed_compilers()
    ]
    _row(
        "mpy-cross",
        "; ".join(dict.fromkeys(compilers)) or "does not run; modules go as source",
    )
    builds = "; ".join(str(build) for _, build in sorted(find_builds().items()))
    _row("Virtual board", builds or f"CPython; {HOW_TO_GET_MICROPYTHON}")


def _show_board(link: BoardLink) -> None:
    facts = link.facts
    _row("Board", f"{facts.machine} on {link.port}")
    takes = f".mpy {facts.mpy & 0xFF}" if compiler_for(facts.mpy) else "source only"
    _row("Firmware", f"{facts.firmware}, takes {takes}")
    _row("Free heap", f"{link.ask('free_heap()') // 1024:,} KiB with no app running")
    block_size, free_blocks = link.space()
    _row("Filesystem", f"{block_size * free_blocks // 1024:,} KiB free")
    _row("Library", _library(link))


def _library(link: BoardLink) -> str:
    link.run(_LIBRARY)
    version, detail = link.ask("library()")
    if version is None:
        return "none" if "no module named 'perdure'" in detail.lower() else detail
    frozen = frozen_on(link)
    if frozen is None:
        return f"{version} in {detail}"
    if link.entries(link.facts.root + "perdure") is not None:
        return f"{version} in {detail}, in place of the firmware's {frozen}"
    described = str(frozen).removeprefix("Perdure ") if frozen.release else version
    return f"{described}, frozen in the firmware"


def _row(title: str, text: str) -> None:
    print(f"{title:<15}{printable(text)}", flush=True)
