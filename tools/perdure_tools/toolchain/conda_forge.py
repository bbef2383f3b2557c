"""Installs conda-forge's MicroPython, with no need for conda itself."""

import asyncio
import tempfile
from pathlib import Path

from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import CPYTHON

_PACKAGE = "micropython 1.29.*"
_TIMEOUT_S = 300


def install(bits: int, folder: Path) -> None:
    """Leaves the interpreter at `folder`/bin/micropython."""
    if bits != CPYTHON.bits:
        raise CommandError(f"it has no {bits}-bit build for this machine")
    try:
        import rattler
    except ImportError:
        raise CommandError("it needs `pip install py-rattler`") from None

    async def fetch(cache: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [_PACKAGE],
            gateway=rattler.Gateway(cache_dir=cache),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, folder, cache_dir=cache, show_progress=False)

    with tempfile.TemporaryDirectory() as cache:
        try:
            asyncio.run(asyncio.wait_for(fetch(Path(cache)), _TIMEOUT_S))
        except Exception as error:  # rattler's errors share no base class
            raise CommandError(" ".join(str(error).split()) or "timed out") from error
