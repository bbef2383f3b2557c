"""The library as packed .mpy files. Packing takes seconds, so results are kept."""

import contextlib
import hashlib
import io
import os
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import platformdirs

from perdure_tools import packing
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.packing.library import module_name

_RESULTS_KEPT = 32
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_WITHOUT_LINE_NUMBERS = "-O3"


def packed_library(
    sources: Mapping[str, bytes], compiler: Compiler
) -> dict[str, bytes]:
    """Takes files such as "perdure/codec.py", and gives "perdure/codec.mpy"."""
    kept = platformdirs.user_cache_path("perdure") / f"{_digest(sources, compiler)}.zip"
    if files := _kept_in(kept):
        return files
    compiler = replace(compiler, options=(*compiler.options, _WITHOUT_LINE_NUMBERS))
    for path, data in sorted(packing.pack(sources).files.items()):
        if path.endswith(".py"):
            # A board holds the module's name anyway, and would hold a path as well.
            data = compiler.compile(module_name(path), data)
            path = path.removesuffix(".py") + ".mpy"
        files[path] = data
    with contextlib.suppress(OSError):  # Without a cache it is only slower.
        _keep(kept, files)
    return files


def _digest(sources: Mapping[str, bytes], compiler: Compiler) -> str:
    packer = [Path(__file__), *sorted(Path(packing.__file__).parent.glob("*.py"))]
    inputs = (
        sorted(sources.items()),
        (compiler.release, compiler.version, compiler.options),
        [path.read_bytes() for path in packer],
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def _kept_in(path: Path) -> dict[str, bytes]:
    """Nothing, unless it is whole. A zip file has no checksum of its list of files."""
    try:
        data = path.read_bytes()
    except OSError:
        return {}
    archive, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if hashlib.sha256(archive).digest() != checksum:
        return {}
    with zipfile.ZipFile(io.BytesIO(archive)) as held:
        return {name: held.read(name) for name in held.namelist()}


def _keep(path: Path, files: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    whole = buffer.getvalue()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        Path(folder, "unfinished").write_bytes(whole + hashlib.sha256(whole).digest())
        os.replace(Path(folder, "unfinished"), path)
    for old in sorted(path.parent.glob("*.zip"), key=os.path.getmtime)[:-_RESULTS_KEPT]:
        old.unlink()
