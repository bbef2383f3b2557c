"""Runs Windows programs, with Wine's folder in .venv as their root directory."""

import os
import subprocess
from pathlib import Path, PureWindowsPath
from typing import Any

from dev.environment import VENV
from perdure_tools.errors import CommandError

FOLDER = VENV / "windows"
WINE_ROOT = FOLDER / "root"
PYTHON_FOLDER = WINE_ROOT / "python"
WHEELS = WINE_ROOT / "site-packages"
# The name has a space, a letter of code page 1252, and letters that are not in it.
USER = "Zoë Łąka 李"
PREFIX = WINE_ROOT / "prefix"
HOME = PREFIX / "drive_c/users" / USER
SCRIPTS = HOME / "venv/Scripts"
SERVER = "/usr/lib/wine/wineserver64"
# Set only inside the namespaces that `python -m dev.windows` makes.
SWITCH = "PERDURE_WINDOWS"


def windows_path(path: Path) -> str:
    drive_c = PREFIX / "drive_c"
    drive, top = (
        ("C:/", drive_c) if path.is_relative_to(drive_c) else ("Z:/", WINE_ROOT)
    )
    return str(PureWindowsPath(drive, path.relative_to(top)))


def start(
    *command: str | Path, cwd: Path = WINE_ROOT, **options: Any
) -> subprocess.Popen[bytes]:
    """Starts a program whose streams are pipes, as when a script runs it."""
    words = [windows_path(c) if isinstance(c, Path) else c for c in command]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return start_unix(["/usr/lib/wine/wine64", *words], cwd, **pipes | options)


def start_unix(
    command: list[str], cwd: Path = WINE_ROOT, **options: Any
) -> subprocess.Popen[bytes]:
    """Starts one of Wine's own Linux programs."""
    if os.environ.get(SWITCH) != "1" or _has_route_out():
        raise CommandError("Wine runs only through `make test-windows`")
    enter = ["unshare", f"--root={WINE_ROOT}", f"--wd=/{cwd.relative_to(WINE_ROOT)}"]
    environment = {
        "PATH": os.defpath,
        "USER": USER,
        "HOME": "/tmp",
        "LANG": "C.UTF-8",  # Wine makes it English, with the code pages 1252 and 437.
        "WINEPREFIX": "/prefix",
        "WINESERVER": SERVER,
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
    }
    return subprocess.Popen([*enter, *command], env=environment, **options)


def _has_route_out() -> bool:
    return len(Path("/proc/net/route").read_text().splitlines()) > 1
