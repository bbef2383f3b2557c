"""Inside the namespaces: boots Wine, installs this checkout's wheel, and runs pytest."""

import shutil
import subprocess
import sys
from pathlib import Path

from dev.environment import ROOT
from dev.windows import wine
from dev.windows.wine import HOME, SCRIPTS, WINE_ROOT

_PATIENCE_S = 200
_SILENT = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)


def _run(*command: str | Path) -> None:
    program = wine.start(*command, stderr=subprocess.STDOUT)
    output, _ = program.communicate(timeout=_PATIENCE_S)
    if program.returncode:
        sys.exit(f"{command[0]} failed:\n{output.decode('cp1252', 'replace')}")


def _boot() -> None:
    # These two outlive the call, so they must not hold a pipe that somebody reads.
    wine.start_unix([wine.SERVER, "--persistent"], WINE_ROOT, **_SILENT).wait()
    wine.start("wineboot", "--init", cwd=WINE_ROOT, **_SILENT).wait(_PATIENCE_S)


def _make_prefix() -> None:
    """Makes drive C:, with a user who has a venv."""
    finished = wine.PREFIX / "finished"
    if finished.exists():
        return
    print("Making Wine's drive C:", flush=True)
    shutil.rmtree(wine.PREFIX, ignore_errors=True)
    wine.PREFIX.mkdir()
    _boot()
    temporary = HOME / "AppData/Local/Temp"
    temporary.mkdir(parents=True, exist_ok=True)
    for name in "TEMP", "TMP":
        _run("reg", "add", r"HKCU\Environment", "/f", "/v", name, "/d", temporary)
    _run(wine.PYTHON_FOLDER / "python.exe", "-m", "venv", SCRIPTS.parent)
    borrowed = SCRIPTS.parent / "Lib/site-packages/borrowed.pth"
    borrowed.write_text(wine.windows_path(wine.WHEELS))
    for option in "--kill", "--wait":  # The server saves the registry as it ends.
        wine.start_unix([wine.SERVER, option]).wait()
    finished.touch()


def _install_wheel() -> None:
    """With Windows' pip, which also checks that the dependencies are all there."""
    folder = WINE_ROOT / "tmp/wheel"
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d"]
    subprocess.run([*build, str(folder)], cwd=ROOT, check=True, capture_output=True)
    for old in (SCRIPTS.parent / "Lib/site-packages").glob("perdure*"):
        shutil.rmtree(old)
    (wheel,) = folder.glob("*.whl")
    pip = "-m pip install --no-index --no-compile --disable-pip-version-check".split()
    _run(SCRIPTS / "python.exe", *pip, wheel)


def main() -> int:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for how, what, where in (
        ("--rbind", "/dev", "dev"),
        ("--types=proc", "proc", "proc"),
        ("--types=tmpfs", "tmpfs", "tmp"),
    ):
        subprocess.run(["mount", how, what, WINE_ROOT / where], check=True)
    _make_prefix()
    _boot()
    _install_wheel()
    shutil.rmtree(HOME / "AppData/Local/perdure", ignore_errors=True)  # Its cache.
    pytest = [sys.executable, "-m", "pytest", "--basetemp", str(HOME / "My tests")]
    return subprocess.run([*pytest, *sys.argv[1:]], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
