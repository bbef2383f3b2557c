"""Reads an app's folder: its settings, and the files that belong on a board."""

import ast
import codecs
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME, Settings
from perdure_tools.deploy import imports
from perdure_tools.errors import CommandError
from perdure_tools.git import git_would_take
from perdure_tools.keys import key_paths, keys_in, own_key
from perdure_tools.settings import FILE_NAMES, for_board, read_settings
from perdure_tools.time_zones import zone_warnings

IGNORE_FILE = ".perdureignore"
MAX_FILES = 500
MAX_FILE_BYTES = 1 << 20

# The app's .perdureignore follows these, so that it can override any of them with "!".
_USUALLY_IGNORED = """
.* *~ *.bak __pycache__/ *.pyc *.pyi *.egg-info/ /build/ /dist/ /typings/
/tests/ test_*.py *_test.py conftest.py
*.md /LICENSE* /Makefile /pyproject.toml /requirements*.txt /*.lock
*.uf2 *.flash *.flash.* *.journal Thumbs.db desktop.ini
""".split()
# Journals and Perdure's other files on a board, and any copy of the library.
_NEVER_SENT = GitIgnoreSpec.from_lines(["/perdure-*", "/perdure/", "/lib/perdure/"])


@dataclass(frozen=True)
class App:
    """`files` are keyed by their paths within `folder`, with forward slashes.

    They are as a board needs them: the settings in plain UTF-8, and no source with a
    byte-order mark.
    """

    folder: Path
    files: dict[str, bytes]
    settings: Settings

    def modules(self) -> Iterator[ast.Module]:
        for name, source in self.files.items():
            if name.endswith(".py"):
                yield _parse(self.folder / name, source)

    def secrets(self) -> list[str]:
        """Text that no log may show."""
        return list(self.settings.secret_texts)

    def _may_boot(self) -> bool:
        return any(
            name.endswith(".mpy")
            or name.endswith(".py")
            and re.search(rb"\bboot\b", data)
            for name, data in self.files.items()
        )

    def warnings(self) -> list[str]:
        found = [
            f'move "{key}" from {FILE_NAME} to {SECRETS_FILE_NAME}, to keep it out of git'
            for key in self.settings.exposed_secrets
        ]
        if SECRETS_FILE_NAME in self.files and git_would_take(
            self.folder / SECRETS_FILE_NAME
        ):
            found.append(f"git does not ignore {SECRETS_FILE_NAME}; see .gitignore")
        if self.settings.management and not own_key(self.folder, self.settings):
            found.append(
                "the private key is not in this folder, so a new board will not get the "
                "secret by which `--to` knows it"
            )
        if self.settings.management and not (self.settings.mqtt or self.settings.nats):
            found.append('"management" does nothing without "mqtt" or "nats"')
        if self.settings.management and not self._may_boot():
            found.append(
                '"management" does nothing unless the app calls perdure.boot()'
            )
        found += [
            f"git does not ignore {path.name}, the private key; see .gitignore"
            for path in key_paths(self.folder)
            if git_would_take(path)
        ]
        return found + zone_warnings(self.settings.time_zone)


def read_app(folder: Path) -> App:
    """Raises CommandError for whatever is wrong that can be seen without a board."""
    require_app(folder)
    app_settings = read_app_settings(folder)
    files, keys = {}, keys_in(folder)
    for name, path in app_paths(folder):
        if not name.isprintable():
            raise CommandError(f"a board cannot take the name of {path}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise CommandError(f"{path} is over 1 MiB. List it in {IGNORE_FILE}.")
        files[name] = path.read_bytes()
        if any(key.is_in(files[name]) for key in keys):
            raise CommandError(
                f"{path} holds the app's private key, which no board may have. Move it "
                f"out of the folder, or list it in {IGNORE_FILE}."
            )
        if name in FILE_NAMES:
            files[name] = for_board(str(path), files[name])
        elif name.endswith(".py"):  # MicroPython cannot compile a byte-order mark.
            files[name] = files[name].removeprefix(codecs.BOM_UTF8)
            _parse(path, files[name])
    if "main.py" not in files:
        raise CommandError(f"{folder / IGNORE_FILE} leaves out main.py")
    _check_imports(folder, files)
    return App(folder, files, app_settings)


def _check_imports(folder: Path, files: dict[str, bytes]) -> None:
    # What the user has listed, such as a stand-in for machine, is left out on purpose.
    listed = _ignored(folder, [])

    def is_left_out(name: str) -> bool:
        if name in files or listed.match_file(name) or _NEVER_SENT.match_file(name):
            return False
        return (folder / name).is_file()

    imports.refuse_built_in_names(files)
    imports.refuse_hidden_modules(files)
    for name, source in files.items():
        if name.endswith(".py"):
            module = _parse(folder / name, source)
            imports.refuse_missing_modules(name, module, is_left_out)


def require_app(folder: Path) -> None:
    if not folder.is_dir():
        raise CommandError(f"there is no folder {folder}")
    if not (folder / "main.py").is_file():
        raise CommandError(f"there is no main.py in {folder.absolute()}")


def read_app_settings(folder: Path) -> Settings:
    if (folder / SECRETS_FILE_NAME).exists() and not (folder / FILE_NAME).exists():
        raise CommandError(f"{folder} has {SECRETS_FILE_NAME} but no {FILE_NAME}")
    return read_settings(folder)


def app_paths(folder: Path) -> list[tuple[str, Path]]:
    """The name on the board, and the path here, of each of the app's files."""
    found = []
    for entry in _walk(folder, "", _ignored(folder, _USUALLY_IGNORED), ()):
        found.append(entry)
        if len(found) > MAX_FILES:
            raise CommandError(
                f"{folder} has over {MAX_FILES} files. List some in {IGNORE_FILE}."
            )
    return found


def _ignored(folder: Path, defaults: list[str]) -> GitIgnoreSpec:
    lines = list(defaults)
    if (folder / IGNORE_FILE).is_file():
        data = (folder / IGNORE_FILE).read_bytes()
        # Windows PowerShell's `>` writes UTF-16.
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
        lines += text.splitlines()
    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise CommandError(f"{folder / IGNORE_FILE}: {error}")


def _walk(
    folder: Path, prefix: str, ignored: GitIgnoreSpec, above: tuple[Path, ...]
) -> Iterator[tuple[str, Path]]:
    if folder.resolve() in above:
        raise CommandError(f"{folder} is a link to a folder that holds it")
    for path in sorted(folder.iterdir()):
        name = prefix + path.name + "/" * path.is_dir()
        # In lower case, since FAT would not tell Perdure-Journal from the journal.
        if ignored.match_file(name) or _NEVER_SENT.match_file(name.lower()):
            continue
        if path.is_dir():
            if not (path / "pyvenv.cfg").exists():
                yield from _walk(path, name, ignored, (*above, folder.resolve()))
        elif path.is_file() and not _is_firmware(path):
            yield name, path


def _is_firmware(path: Path) -> bool:
    return path.suffix == ".bin" and path.stat().st_size > MAX_FILE_BYTES


def _parse(path: Path, source: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise CommandError(f"{path}, line {error.lineno or 1}: {error.msg}")
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{path} cannot be read as Python: {error}")
