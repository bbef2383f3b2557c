"""Keeps the app in its temporary folder, off the network and from starting programs.

This guards against what an honest app does on a board. It is no defence against malice.
"""

import builtins
import errno
import os
import sys
from collections.abc import Callable
from typing import Any

from perdure_tools.check.child.network import NoNetwork

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_PROGRAMS = """os.exec os.fork os.forkpty os.kill os.killpg os.posix_spawn os.spawn
os.startfile os.system subprocess.Popen""".split()
# Audit events that change files, and how many of their first arguments are paths.
_CHANGES = {"os.rename": 2, "os.link": 2, "os.symlink": 2} | dict.fromkeys(
    "open os.chmod os.mkdir os.remove os.rmdir os.truncate os.utime".split(), 1
)


def confine(app_folder: str) -> None:
    prefix = os.path.join(app_folder, "")

    def from_root(function: Callable[..., Any], paths: int = 1) -> Callable[..., Any]:
        """For the app's own calls, / is its folder, as on a board."""

        def call(*arguments: Any, **options: Any) -> Any:
            if sys._getframe(1).f_code.co_filename.startswith(prefix):
                arguments = (*map(rooted, arguments[:paths]), *arguments[paths:])
            return function(*arguments, **options)

        return call

    def rooted(path: object) -> object:
        if isinstance(path, str) and path[:1] == "/" and not path.startswith(prefix):
            return prefix + path.lstrip("/")
        return path

    def may_change(path: Any) -> bool:
        if isinstance(path, int):
            return True
        real = os.path.realpath(os.fsdecode(path))
        # Without its caches, Python would compile the library again for each run.
        return real.startswith(prefix) or "__pycache__" in real.split(os.sep)[-2:]

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event.startswith("socket.") and event != "socket.gethostname":
            raise NoNetwork
        if event in _PROGRAMS:
            raise PermissionError(errno.EPERM, "a check starts no programs")
        if event in _CHANGES and (event != "open" or arguments[2] & _WRITING):
            if not all(map(may_change, arguments[: _CHANGES[event]])):
                raise PermissionError(errno.EACCES, "a check writes only in its copy")

    vars(builtins)["open"] = from_root(open)
    for name in "chdir listdir mkdir remove rmdir stat statvfs unlink".split():
        if hasattr(os, name):
            setattr(os, name, from_root(getattr(os, name)))
    os.rename = from_root(os.replace, 2)
    sys.addaudithook(audit)
