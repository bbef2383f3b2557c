"""Puts an app on a board whose own app has been stopped, and says what that took."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator

from mpremote.transport import TransportExecError

from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME
from perdure_tools.deploy import authorities, heap
from perdure_tools.deploy.app import App
from perdure_tools.deploy.bundle import Packing, usage_by
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.deploy.layers import all_sources
from perdure_tools.deploy.main_scripts import APP_MAIN
from perdure_tools.deploy.maps import MAP_PATHS, files_of
from perdure_tools.deploy.placing import bundle_for, frozen_on
from perdure_tools.deploy.plan import Plan, make_plan
from perdure_tools.deploy.preflight import require_room_for_journal, settings_on
from perdure_tools.deploy.switch import settle, switch
from perdure_tools.errors import CommandError
from perdure_tools.journal.crashes import DECODED_FILE, decoded_texts
from perdure_tools.journal.on_board import BoardJournal
from perdure_tools.link.board_link import BoardFiles, BoardLink
from perdure_tools.link.profiles import board_named, known_boards
from perdure_tools.link.progress import progress_bar
from perdure_tools.packing.library import Library
from perdure_tools.packing.offers import uses_device
from perdure_tools.terminal import remark

_NAMES_SHOWN = 3
_MAX_SETTINGS_BYTES = 1 << 20


def install(
    link: BoardLink,
    app: App,
    overwrite: Collection[str] = (),
    packing: Packing = Packing.FOR_THE_APP,
    must_fit: bool = False,
) -> dict[str, bytes]:
    """Returns the files that make up the app, as `bundle` gives them.

    Unless it `must_fit`, an app that is too large for the heap only gets a warning.
    """
    facts = link.facts
    facts.require_supported()
    require_chip(app, facts.machine)
    compiler = compiler_for(facts.mpy)
    if compiler is None and facts.mpy:
        remark(f"no mpy-cross here writes .mpy {facts.mpy & 0xFF}, so source is sent")
    frozen = frozen_on(link)
    if frozen and frozen.release:
        remark(f"the firmware has {frozen} frozen in")
    files = bundle_for(frozen, app, compiler, packing, kept_settings(link, app))
    _check_heap(link, app, heap.code_sizes(files, compiler), must_fit)
    settle(link)
    plan = make_plan(link, files, overwrite)
    keep_crashes_readable(link, plan, lambda: BoardJournal(link).crash_log())
    approve = _check_boot(link, app, plan)
    if SECRETS_FILE_NAME in plan.seen and SECRETS_FILE_NAME not in files:
        remark(f"the board keeps its {SECRETS_FILE_NAME}, which this folder lacks")
    if plan.send or plan.remove:
        try:
            with progress_bar() as progress:
                total = sum(map(len, plan.send.values()))
                task = progress.add_task("Sending", total=total)
                switch(link, plan, lambda size: progress.advance(task, size), approve)
        except TransportExecError as error:
            if "OSError" in error.error_output:  # The board is still there.
                with contextlib.suppress(TransportExecError):
                    settle(link)
            raise
        except CommandError:
            with contextlib.suppress(TransportExecError):
                settle(link)
            raise
    else:
        approve(0)
    for line in summary(plan, files):
        remark(line)
    return files


def kept_settings(link: BoardFiles, app: App) -> set[str]:
    """The keys in the board's files of settings that this folder lacks, as a clone may."""
    names = {FILE_NAME, SECRETS_FILE_NAME}.difference(app.files)
    text = b"".join(files_of(link)(name, _MAX_SETTINGS_BYTES) for name in names)
    return {key.decode() for key in re.findall(rb'"(\w+)"\s*:', text)}


def keep_crashes_readable(
    link: BoardFiles, plan: Plan, crash_log: Callable[[], bytes]
) -> None:
    """Decode the stored crashes before the deploy replaces the map that they need."""
    if any(
        path in plan.seen and path in (*plan.send, *plan.remove) for path in MAP_PATHS
    ):
        if decoded := decoded_texts(crash_log(), files_of(link)):
            plan.send[DECODED_FILE] = decoded


def _check_boot(link: BoardLink, app: App, plan: Plan) -> Callable[[int], None]:
    """Checks the settings now. The result checks the room, once that is known."""
    if not uses_device(Library(all_sources()), usage_by(app)):
        return lambda _: None
    settings = settings_on(link, app.files, plan.remove)
    authorities.check_for_board(settings, app.files)
    if settings.jetstream:
        return lambda _: None
    journal_kib = settings.journal_kib
    sources = (data for name, data in app.files.items() if name.endswith(".py"))
    if any(b"journal_kib" in source for source in sources):
        journal_kib = None  # boot() may be given another size.
    return lambda freed: require_room_for_journal(link, journal_kib, freed)


def require_chip(app: App, machine: str) -> None:
    """Pins differ between chips, so an app must not start on the wrong board."""

    def plain(chip: str) -> str:
        return chip.replace("-", "").upper()

    if app.settings.board is not None:
        wanted, chip = board_named(app.settings.board), machine.rpartition(" with ")[2]
        # Some boards name a variant, such as the ESP32-S3-FN8.
        known = (plain(board.chip) for board in known_boards())
        family = max(filter(plain(chip).startswith, known), key=len, default=None)
        if family not in (None, plain(wanted.chip)):
            raise CommandError(
                f'{FILE_NAME} has "board": "{wanted.key}", whose chip is the '
                f"{wanted.chip}, but the attached board has the {chip}"
            )


def _check_heap(
    link: BoardLink, app: App, sizes: dict[str, int], must_fit: bool
) -> None:
    if need := heap.need_of(app, sizes):
        if free_kib := heap.free_heap_kib(link, bool(app.settings.wifi)):
            heap.check_fit(need, free_kib, "the board", must_fit, heap.WAY_PAST)


def summary(plan: Plan, files: dict[str, bytes]) -> Iterator[str]:
    """What the plan does, and what it means for the board's own files."""
    shown = [name for name in files if not name.startswith("perdure-")]
    # The user knows that one as main.py.
    sizes = {"main.py" if n == APP_MAIN else n: len(d) for n, d in plan.send.items()}
    sent = [name for name in sizes if name in shown]
    removed = [
        n for n in plan.remove if n not in files and not n.startswith("perdure-")
    ]
    size_kib = sum(sizes[name] for name in sent) / 1024
    parts = [f"sent {_some(sent)} ({size_kib:,.1f} KiB)"] * bool(sent)
    parts += [f"removed {_some(removed)}"] * bool(removed)
    unchanged = set(shown).difference(sent, plan.left)
    yield "; ".join([*parts, f"{len(unchanged)} unchanged"])
    if plan.kept:
        yield f"the board had its own {_some(plan.kept)}; see /{plan.kept_in}"
    for name in plan.left:
        how = f"`deploy --overwrite {name}` replaces it"
        yield f"the board keeps its own {name}; " + (
            how if name in files else "the app no longer has it"
        )


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _NAMES_SHOWN else f"{len(names)} files"
