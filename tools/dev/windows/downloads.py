"""Fetches Wine, Windows' Python and Windows' wheels. Only this step needs a network."""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import rattler

from dev.environment import REQUIREMENTS, ROOT
from dev.windows.wine import FOLDER, PYTHON_FOLDER, WHEELS, WINE_ROOT
from perdure_tools.errors import CommandError
from perdure_tools.toolchain import debian

# Console programs need none of Wine's other dependencies, which are for windows and sound.
# libc-bin has the UTF-8 locale.
_WINE = """wine64 libwine libc-bin libc6 libgcc-s1 liblzma5 libunwind8
    libz-mingw-w64""".split()
_PYTHON = "3.11"
# Unlike pip, it can resolve dependencies as another system would.
_UV = "uv==0.14.0"


def _once(folder: Path, what: str, fill: Callable[[Path], None]) -> None:
    if not folder.exists():
        print(f"Unpacking {what} into .venv", flush=True)
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        fill(unfinished)
        unfinished.rename(folder)


def _wine(root: Path) -> None:
    if debian.native_architecture() != "amd64":
        raise CommandError("Windows' Python needs an x86-64 processor")
    debian.unpack_packages(_WINE, root, "amd64")
    for name in "dev", "proc", "tmp":
        (root / name).mkdir(exist_ok=True)
    for name in "lib", "lib64":
        (root / name).symlink_to(f"usr/{name}")
    # libwine's installation script marks MinGW's zlib as one of Wine's own libraries.
    zlib = bytearray((root / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    zlib[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (root / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows/zlib1.dll").write_bytes(zlib)


def _python(folder: Path) -> None:
    windows = rattler.GenericVirtualPackage(
        rattler.PackageName("__win"), rattler.Version("10"), rattler.BuildString("0")
    )

    async def fetch(cache: Path) -> None:
        platform = rattler.Platform("win-64")
        records = await rattler.solve(
            ["conda-forge"],
            [f"python {_PYTHON}.*"],
            gateway=rattler.Gateway(cache_dir=cache),
            platforms=[platform, "noarch"],
            virtual_packages=[windows],
        )
        await rattler.install(
            records, folder, cache_dir=cache, platform=platform, show_progress=False
        )

    with tempfile.TemporaryDirectory() as cache:
        asyncio.run(fetch(Path(cache)))


def _uv(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder)]
    subprocess.run([*pip, _UV], check=True)


def download() -> None:
    _once(WINE_ROOT, "Debian's Wine", _wine)
    _once(PYTHON_FOLDER, "conda-forge's Python for Windows", _python)
    _once(FOLDER / "uv", "uv", _uv)
    command: list[str | Path] = [FOLDER / "uv/bin/uv", "pip", "install", "--quiet"]
    command += ["--cache-dir", FOLDER / "uv/cache", "--python", sys.executable]
    command += ["--python-platform", "windows", "--python-version", _PYTHON]
    command += ["--exact", "--target", WHEELS, "--constraint", REQUIREMENTS]
    subprocess.run(
        [*command, "--requirement", ROOT / "pyproject.toml", "pytest"], check=True
    )
