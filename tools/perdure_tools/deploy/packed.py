"""The library as packed .mpy files. Packing takes seconds, so results are kept."""

import gc
import hashlib
import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from perdure_tools import packing
from perdure_tools.deploy import cache
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.deploy.maps import remember_map
from perdure_tools.packing.usage import Usage

_EVERYTHING = Usage(whole=True)


def packed_library(
    sources: Mapping[str, bytes],
    compiler: Compiler,
    usage: Usage = _EVERYTHING,
    frozen: bool = False,
) -> dict[str, bytes]:
    """Takes files such as "perdure/codec.py", and gives such as "perdure/_flash3.mpy"."""
    # Ignore names that the library lacks, so that most edits of an app hit the cache.
    usage = usage.within(words_in(sources))
    name = f"{_digest(sources, compiler, usage)}{'-frozen' * frozen}.zip"
    if kept := cache.cached(name):
        with zipfile.ZipFile(io.BytesIO(kept)) as archive:
            files = {path: archive.read(path) for path in archive.namelist()}
    else:
        gc.disable()  # It would spend a quarter of the time on searching the trees.
        try:
            files = packing.pack(sources, usage, compiler.compile, frozen)
        finally:
            gc.enable()
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for path, data in files.items():
                archive.writestr(path, data)
        cache.keep(name, buffer.getvalue())
    remember_map(files)
    return files


def words_in(sources: Mapping[str, bytes]) -> set[str]:
    return set(re.findall(r"\w+", b" ".join(sources.values()).decode(), re.ASCII))


def _digest(sources: Mapping[str, bytes], compiler: Compiler, usage: Usage) -> str:
    return digest_of(
        sources, usage, compiler.release, compiler.version, compiler.options
    )


def digest_of(sources: Mapping[str, bytes], usage: Usage, *more: object) -> str:
    """Names a result of the packer's in the cache."""
    packer = sorted(p for p in Path(packing.__file__).parent.iterdir() if p.is_file())
    inputs = (
        sorted(sources.items()),
        more,
        [sorted(v) if isinstance(v, frozenset) else v for v in vars(usage).values()],
        [path.read_bytes() for path in packer],
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()
