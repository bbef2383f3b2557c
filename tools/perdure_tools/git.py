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
