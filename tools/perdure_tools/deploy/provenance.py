"""The files that tell any laptop which version of the app a managed board runs.

One names the version. The others hold the source of the modules that went compiled,
which `perdure check` runs beside the new code. It is sealed with the app's key, or a stolen
board could have its own code run on the laptop that holds that key.
"""

import functools
import hashlib
import json
import zlib
from collections.abc import Mapping
from urllib.parse import quote, unquote

from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME
from perdure_tools.deploy.layers import all_sources
from perdure_tools.errors import CommandError
from perdure_tools.keys import Key

VERSION_FILE = "perdure-version.txt"
SOURCES = "perdure-source/"
_SUFFIX = ".z"
_MAX_SOURCE_BYTES = 1 << 20


def describes_app(name: str) -> bool:
    return name == VERSION_FILE or name.startswith(SOURCES)


def describe_app(
    sources: Mapping[str, bytes], sent: Mapping[str, bytes], key: Key | None
) -> dict[str, bytes]:
    """`sent` is what became of the app's `sources`."""
    seal = key.seal_of(_code_in(sources)) if key else ""
    # In one folder, since each takes two blocks.
    return {VERSION_FILE: f"{version_of(sources)}\n{seal}\n".encode()} | {
        stored_name(name): zlib.compress(source, 9)
        for name, source in sources.items()
        if name not in sent
    }


def is_sealed(sources: Mapping[str, bytes], version_file: bytes, key: Key) -> bool:
    seal = version_file.split(b"\n")[1:2]
    return seal == [key.seal_of(_code_in(sources)).encode()]


def version_of(sources: Mapping[str, bytes]) -> str:
    """Eight hex digits for the app's files and the library. Neither the secrets nor the
    node's name count, so a fleet has one version."""
    files = {n: data for n, data in sources.items() if n != SECRETS_FILE_NAME}
    settings = json.loads(files.pop(FILE_NAME, b"{}"))
    settings.pop("node_name", None)
    # Git may give the same commit either kind of line end.
    files = {name: data.replace(b"\r\n", b"\n") for name, data in files.items()}
    inputs = sorted(files.items()), json.dumps(settings, sort_keys=True), _library()
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]


def stored_name(source_name: str) -> str:
    return SOURCES + quote(source_name, safe="") + _SUFFIX


def source_in(name: str, data: bytes) -> tuple[str, bytes]:
    """The name and the text of the module that a stored file holds."""
    try:
        source = zlib.decompressobj().decompress(data, _MAX_SOURCE_BYTES)
    except zlib.error:
        raise CommandError(f"/{name} is damaged")
    return unquote(name.removeprefix(SOURCES).removesuffix(_SUFFIX)), source


def _code_in(sources: Mapping[str, bytes]) -> bytes:
    code = {n: sources[n].hex() for n in sources if n.endswith(".py")}
    return json.dumps(code, sort_keys=True).encode()


@functools.cache
def _library() -> str:
    # Without carriage returns, which a checkout on Windows may have added.
    sources = b"".join(all_sources().values()).replace(b"\r", b"")
    return hashlib.sha256(sources).hexdigest()
