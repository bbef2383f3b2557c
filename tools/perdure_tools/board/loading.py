"""Puts a test's app on a virtual board."""

import functools
import json
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME
from perdure_tools.board import flash_file
from perdure_tools.deploy import heap
from perdure_tools.deploy.app import App
from perdure_tools.deploy.bundle import bundle
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.deploy.inventory import inventory
from perdure_tools.firmware.filesystem import make_volume
from perdure_tools.settings import for_board, parse_settings
from perdure_tools.toolchain.interpreters import Interpreter

_PAGE_SIZE = 256


def with_settings(
    app: App, changes: dict[str, Any], own_secrets: dict[str, Any] | None = None
) -> App:
    """An object in `changes` changes only the keys that it has. None removes a key."""
    if own_secrets is not None:
        text = json.dumps(own_secrets).encode()
        app = replace(app, files=app.files | {SECRETS_FILE_NAME: text})
    elif not changes:
        return app
    public = json.loads(app.files.get(FILE_NAME, b"{}"))
    secrets = json.loads(app.files.get(SECRETS_FILE_NAME, b"{}"))
    for key, value in changes.items():
        if isinstance(value, dict):
            public[key] = (public.get(key) or {}) | value
            # The secrets would win, but for "app", which is apart in each file.
            for inner in value if key != "app" else ():
                (secrets.get(key) or {}).pop(inner, None)
        else:
            public[key] = value
            secrets.pop(key, None)
    texts = {
        name: json.dumps(document, ensure_ascii=False).encode()
        for name, document in ((FILE_NAME, public), (SECRETS_FILE_NAME, secrets))
        if name == FILE_NAME or name in app.files
    }
    settings = parse_settings(texts, "the test's ")
    files = {name: for_board(name, text) for name, text in texts.items()}
    return replace(app, files=app.files | files, settings=settings)


def is_blank(flash_path: Path, interpreter: Interpreter) -> bool:
    if interpreter.is_micropython:
        return flash_file.has_no_files(flash_path)
    return not any(_folder_of(flash_path).glob("*"))


def write_app(
    app: App, flash: BinaryIO, flash_path: Path, interpreter: Interpreter, heap_kib: int
) -> None:
    """Gives a blank board that is off what a deploy would, without the serial port."""
    compiler = (
        compiler_for(_mpy_of(interpreter)) if interpreter.is_micropython else None
    )
    files = bundle(app, compiler)
    need = heap.need_of(app, heap.code_sizes(files, compiler))
    if need and compiler:
        heap.check_fit(need, heap_kib, "the board", True, ", or raise heap_kib")
    files |= inventory(files)
    if interpreter.is_micropython:
        flash.seek(0)
        flash.write(make_volume(files, flash_file.FILESYSTEM_SIZE, _PAGE_SIZE).data)
        return
    for name, data in files.items():
        path = _folder_of(flash_path) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def _folder_of(flash_path: Path) -> Path:
    return flash_path.with_name(flash_path.name + ".files")


@functools.cache
def _mpy_of(interpreter: Interpreter) -> int:
    code = "import sys; print(sys.implementation._mpy)"
    return int(subprocess.check_output([interpreter.path, "-c", code]))
