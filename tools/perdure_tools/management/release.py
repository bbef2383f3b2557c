"""One version of an app, and the files that each board of a fleet needs for it."""

import json
import threading
from collections.abc import Collection
from dataclasses import dataclass, field

from perdure.device.node_names import CHIP_ID, DEFAULT_NAME
from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME, Settings
from perdure_tools.check import Subject
from perdure_tools.deploy import authorities, heap
from perdure_tools.deploy.app import MAX_FILE_BYTES, MAX_FILES, App
from perdure_tools.deploy.bundle import SCRIPTS, Packing
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.deploy.install import kept_settings, require_chip
from perdure_tools.deploy.main_scripts import APP_MAIN
from perdure_tools.deploy.placing import bundle_for
from perdure_tools.deploy.preflight import settings_on
from perdure_tools.deploy.provenance import (
    SOURCES,
    VERSION_FILE,
    is_sealed,
    source_in,
    version_of,
)
from perdure_tools.errors import CommandError
from perdure_tools.firmware.frozen import FrozenLibrary, read_mark
from perdure_tools.journal.image import Image
from perdure_tools.keys import own_key
from perdure_tools.link.board_link import digest_of
from perdure_tools.management.remote_board import RemoteBoard
from perdure_tools.settings import FILE_NAMES

_MAX_VERSION_BYTES = 1000


@dataclass
class Release:
    app: App
    packing: Packing = Packing.FOR_THE_APP
    must_fit: bool = True
    overwrite: Collection[str] = ()
    # By their digests, the files that have been read from boards.
    fetched: dict[str, bytes] = field(default_factory=dict)
    _bundles: dict[object, dict[str, bytes]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.version = version_of(self.app.files)
        if not own_key(self.app.folder, self.app.settings):
            raise CommandError(
                f"the private half of the key in {FILE_NAME} is not in {self.app.folder.absolute()}, "
                "so the boards would be lost to you"
            )

    def files_for(self, board: RemoteBoard) -> dict[str, bytes]:
        """Raises CommandError if the board cannot take this release."""
        board.facts.require_supported()
        require_chip(self.app, board.facts.machine)
        if board.status.filesystem == "VfsFat":
            raise CommandError(
                "its filesystem is FAT, on which a cut during an update could leave it "
                "out of reach. Deploy over USB."
            )
        if SECRETS_FILE_NAME not in self.overwrite:
            _require_all_secrets(board, self.app)
        files = self._bundle_for(board)
        settings = settings_on(board, files)
        if _filled(settings.node_name or DEFAULT_NAME, board) != board.name:
            files = files | _with_name(files, board.name)
            settings = settings_on(board, files)
        _require_own_names(board, settings)
        authorities.check_for_board(settings, self.app.files)
        return files

    def _bundle_for(self, board: RemoteBoard) -> dict[str, bytes]:
        frozen, kept = _frozen_on(board), kept_settings(board, self.app)
        compiler, total = compiler_for(board.facts.mpy), sum(board.status.heap or ())
        # An ESP32's heap grows, so its size says nothing. The trial will.
        total_kib = 0 if board.facts.platform == "esp32" else total // 1024
        key = frozen, compiler, frozenset(kept), total_kib
        with self._lock:
            if key not in self._bundles:
                files = bundle_for(frozen, self.app, compiler, self.packing, kept)
                need = heap.need_of(self.app, heap.code_sizes(files, compiler))
                if need and total_kib:
                    heap.check_fit(
                        need, total_kib, "the board", self.must_fit, heap.WAY_PAST
                    )
                self._bundles[key] = files
            return self._bundles[key]


def version_on(board: RemoteBoard) -> str:
    lines = board.read_if_there(VERSION_FILE, _MAX_VERSION_BYTES).split()
    return lines[0][:64].decode(errors="replace") if lines else "unknown"


def subject_on(board: RemoteBoard, journal: Image, known: dict[str, bytes]) -> Subject:
    """`known` has, by their digests, files that are here already, and learns others."""
    old_files, chip_id = _sources_on(board, known), board.status.chip_id
    return Subject(board.name, journal, old_files, chip_id, board.name)


def _sources_on(board: RemoteBoard, known: dict[str, bytes]) -> dict[str, bytes] | None:
    """The code and settings of the app that a board runs, if a deploy has sealed them."""
    root = board.facts.root
    seen = board.entries(root) or {}
    stored = list(board.entries(root + SOURCES[:-1]) or ())
    if VERSION_FILE not in seen or len(stored) > MAX_FILES:
        return None
    names = [SOURCES + name for name in stored]
    names += [name for name in (*SCRIPTS, *FILE_NAMES) if name in seen]
    code, settings = dict[str, bytes](), {}
    for name, digest in zip(names, board.digests(root + n for n in names).values()):
        data = known.get(digest.hex()) or board.read_file(root + name, MAX_FILE_BYTES)
        known |= by_digest({name: data})
        if name in FILE_NAMES:
            settings[name] = data
        else:
            code.update([(name, data) if name in SCRIPTS else source_in(name, data)])
    if APP_MAIN.encode() in code.get("main.py", b""):  # Unless it was replaced by hand.
        code["main.py"] = code.pop(APP_MAIN, b"")
    version = board.read_if_there(VERSION_FILE, _MAX_VERSION_BYTES)
    code = {name: data for name, data in code.items() if name.endswith(".py")}
    # The board may have a boot.py of its own.
    for each in code, {n: data for n, data in code.items() if n != "boot.py"}:
        if any(is_sealed(each, version, key) for key in board.fleet.keys.values()):
            return each | settings
    return None


def by_digest(files: dict[str, bytes]) -> dict[str, bytes]:
    return {digest_of(data).hex(): data for data in files.values()}


def _frozen_on(board: RemoteBoard) -> FrozenLibrary | None:
    if found := read_mark(board.frozen_mark()):
        return found
    # The board runs a library. Unless that is in /lib, it is or hides a frozen one.
    has_own = board.entries(board.facts.root + "lib/perdure") is not None
    return None if has_own or not board.facts.mpy else FrozenLibrary()


def _filled(name: str, board: RemoteBoard) -> str:
    return name.replace(CHIP_ID, board.status.chip_id.hex())


def _with_name(files: dict[str, bytes], name: str) -> dict[str, bytes]:
    """A board keeps its name, by which it is reached, and Home Assistant knows it."""
    document = json.loads(files[FILE_NAME]) | {"node_name": name}
    return {FILE_NAME: json.dumps(document, ensure_ascii=False).encode()}


def _require_all_secrets(board: RemoteBoard, app: App) -> None:
    """A colleague's file may have only what it takes to reach the server."""
    if SECRETS_FILE_NAME not in app.files:
        return
    old = board.read_if_there(SECRETS_FILE_NAME, MAX_FILE_BYTES) or b"{}"
    if lost := _keys_in(old) - _keys_in(app.files[SECRETS_FILE_NAME]):
        raise CommandError(
            f'it would lose "{min(lost)}", which this {SECRETS_FILE_NAME} lacks. If that '
            f"is meant, add --overwrite {SECRETS_FILE_NAME}"
        )


def _keys_in(secrets: bytes) -> set[str]:
    try:
        document = dict(json.loads(secrets))
    except (ValueError, TypeError):
        return set()  # The board cannot have used it either.
    sections = {name: keys for name, keys in document.items() if isinstance(keys, dict)}
    return {f"{name}.{key}" for name, keys in sections.items() for key in keys}


def _require_own_names(board: RemoteBoard, settings: Settings) -> None:
    if _filled(settings.node_name or DEFAULT_NAME, board) != board.name:
        raise CommandError(
            f'the "node_name" of {SECRETS_FILE_NAME} would rename it. Move that to '
            f"{FILE_NAME}, where each board keeps its own."
        )
    if settings.mqtt and len(board.fleet.members()) > 1:
        before = settings_on(board, {}).mqtt
        for key in "client_id", "topic_prefix":
            value = getattr(settings.mqtt, key)
            if value and CHIP_ID not in value and value != getattr(before, key, None):
                raise CommandError(
                    f'every board would get the "mqtt.{key}" {value}. Put {CHIP_ID} in '
                    "it, or leave it out."
                )
