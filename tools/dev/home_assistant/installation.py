"""Installs Home Assistant into .venv, on conda-forge's Python."""

import asyncio
import fcntl
import shutil
import subprocess
import tempfile
from pathlib import Path

import rattler

from dev.environment import VENV

_FOLDER = VENV / "home-assistant"
_PYTHON = "python 3.14.*"
# Its MQTT integration names the other two in its manifests.
_PACKAGES = "homeassistant==2026.11.0", "paho-mqtt==2.1.0", "aiohasupervisor==0.8.1"


def python() -> Path:
    """The interpreter that has Home Assistant, which the first call installs."""
    stamp, wanted = _FOLDER / "installed.txt", " ".join([_PYTHON, *_PACKAGES])
    with _FOLDER.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the test workers all start at once
        if not stamp.exists() or stamp.read_text() != wanted:
            print("Installing Home Assistant into .venv", flush=True)
            shutil.rmtree(_FOLDER, ignore_errors=True)
            _install()
            stamp.write_text(wanted)
    return _FOLDER / "bin/python"


def _install() -> None:
    async def fetch(cache: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [_PYTHON, "pip"],
            gateway=rattler.Gateway(cache_dir=cache),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, _FOLDER, cache_dir=cache, show_progress=False)

    with tempfile.TemporaryDirectory() as cache:
        asyncio.run(fetch(Path(cache)))
    # Compiling its thousands of integrations would take longer than all the rest.
    pip = [
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-compile",
        "--root-user-action=ignore",
    ]
    subprocess.run([_FOLDER / "bin/python", *pip, *_PACKAGES], check=True)
