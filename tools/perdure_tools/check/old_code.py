"""Reads the app that wrote a journal, from a folder or from git."""

import codecs
import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

from perdure_tools.check.run import write_files
from perdure_tools.deploy.app import app_paths, require_app
from perdure_tools.errors import CommandError
from perdure_tools.settings import FILE_NAMES, for_board

_GIT_SECONDS = 60


def from_folder(folder: Path) -> dict[str, bytes]:
    """As `App.files`, without `read_app`'s checks: the secrets may be missing."""
    require_app(folder)
    files = {name: path.read_bytes() for name, path in app_paths(folder)}
    for name, data in files.items():
        if name in FILE_NAMES:
            files[name] = for_board(f"the old {name}", data)
        elif name.endswith(".py"):
            files[name] = data.removeprefix(codecs.BOM_UTF8)
    return files


def from_git(folder: Path, revision: str) -> dict[str, bytes]:
    """The app in `folder`, as that revision has it."""
    if _git(folder, "rev-parse", "--git-dir") is None:
        raise CommandError(
            f"there is no folder {revision}, and {folder.absolute()} is in no git repository"
        )
    found = _git(
        folder, "rev-parse", "--verify", "--end-of-options", revision + "^{commit}"
    )
    if found is None:
        raise CommandError(f"there is no folder or git revision named {revision}")
    # In a subfolder, git archives only that.
    archive = _git(folder, "archive", "--format=tar", found.decode().strip())
    files = _unpacked(archive) if archive else {}
    if "main.py" not in files:
        raise CommandError(f"revision {revision} has no main.py in {folder.absolute()}")
    with tempfile.TemporaryDirectory(prefix="perdure-check-") as scratch:
        write_files(Path(scratch), files)
        return from_folder(Path(scratch))


def _unpacked(archive: bytes) -> dict[str, bytes]:
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            members = ((x.name, tar.extractfile(x)) for x in tar if x.isfile())
            return {name: file.read() for name, file in members if file}
    except tarfile.ReadError:  # As for an archive with no files.
        return {}


def _git(folder: Path, *arguments: str) -> bytes | None:
    """Its output, or None if it fails or is not installed."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout
