"""Makes .venv, with the pinned tools, the boards' stubs and this checkout in it.

It runs on a bare Python, and does nothing when .venv is up to date.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VENV = ROOT / ".venv"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
STDLIB_STUBS = "micropython-stdlib-stubs==1.29.0.post2"
PORT_STUBS = {
    "rp2": "micropython-rp2-stubs==1.25.0.post3",
    "esp32": "micropython-esp32-stubs==1.25.0.post5",
}


def stubs_folder(port: str) -> Path:
    return VENV / "stubs" / port


def _pip_install(*arguments: str | Path) -> None:
    python = VENV / ("Scripts" if os.name == "nt" else "bin") / "python"
    command = [python, "-m", "pip", "install", "--quiet", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}\npip could not fill .venv. Is the network up?")


def main() -> None:
    if sys.version_info < (3, 11):
        sys.exit("Perdure needs Python 3.11 or later: try `make PYTHON=python3.11`.")
    inputs = [REQUIREMENTS, ROOT / "pyproject.toml", Path(__file__)]
    # A venv holds its own absolute path, so a moved checkout needs a new one.
    digest = hashlib.sha256(os.fsencode(ROOT))
    for path in inputs:
        digest.update(path.read_bytes())
    stamp = VENV / "installed.sha256"
    if stamp.exists() and stamp.read_text() == digest.hexdigest():
        return
    print("Installing the development tools into .venv", flush=True)
    home = VENV / "checkout.txt"
    moved = home.exists() and home.read_bytes() != os.fsencode(ROOT)
    venv.create(VENV, with_pip=True, clear=moved, symlinks=os.name != "nt")
    home.write_bytes(os.fsencode(ROOT))
    _pip_install("--requirement", REQUIREMENTS, "--editable", ROOT)
    for port, stubs in PORT_STUBS.items():
        _pip_install("--upgrade", "--target", stubs_folder(port), stubs, STDLIB_STUBS)
        # The stubs do not pass mypy themselves; our use of them is still checked.
        for stub in stubs_folder(port).rglob("*.pyi"):
            stub.write_bytes(b"# mypy: ignore-errors\n" + stub.read_bytes())
    stamp.write_text(digest.hexdigest())


if __name__ == "__main__":
    main()
