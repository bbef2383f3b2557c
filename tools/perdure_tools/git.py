"""Notices a file with secrets that is about to be committed."""

import subprocess
from pathlib import Path


def git_would_take(path: Path) -> bool:
    try:
        done = subprocess.run(
            ["git", "check-ignore", "--quiet", "--", "./" + path.name],
            cwd=path.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 1  # 128 is for a folder outside any repository.


def ignore(folder: Path, pattern: str) -> None:
    """Add a line to the folder's .gitignore, unless it has it."""
    path = folder / ".gitignore"
    lines = path.read_bytes() if path.exists() else b""
    if pattern.encode() not in lines.splitlines():
        is_open = lines and not lines.endswith(b"\n")
        with path.open("ab") as file:
            file.write(b"\n" * bool(is_open) + pattern.encode() + b"\n")
