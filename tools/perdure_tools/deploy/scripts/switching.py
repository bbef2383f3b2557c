"""Board code that moves the staged files into place. Only the functions are sent."""

import os
from collections.abc import Callable
from typing import Any

# The script's frame gives these. `root` ends in a slash, and `staging` does not.
root: str
staging: str
feed: Callable[[], object]
# Whether the tools run the script over USB, and will restart the board themselves.
is_attended: bool
machine: Any


def kind(path: str) -> int:
    """0x4000 for a folder, 0x8000 for a file, and 0 for nothing."""
    try:
        return os.stat(path)[0] & 0xC000
    except OSError as error:
        if error.errno != 2:
            raise
        return 0


def listed(name: str) -> Any:
    with open(staging + "/" + name) as file:
        for line in file:
            feed()
            yield line[:-1]


def remove_listed(name: str) -> None:
    """A folder goes with its last file."""
    for path in listed(name):
        if kind(root + path):
            os.remove(root + path)
        while path := path.rpartition("/")[0]:
            if kind(root + path) and not os.listdir(root + path):
                os.rmdir(root + path)


def move(source: str, target: str) -> None:
    """A new folder is moved whole, so none has to be made."""
    for name in os.listdir(source):
        feed()
        if kind(target + name) == 0x4000:
            move(source + "/" + name, target + name + "/")
        else:
            os.rename(source + "/" + name, target + name)


def put_boot(name: str) -> None:
    """The staged file of this name becomes boot.py. If there is none, boot.py goes."""
    if kind(staging + "/" + name):
        os.rename(staging + "/" + name, root + "boot.py")
    else:
        os.remove(root + "boot.py")


def boot_again() -> None:
    if not is_attended:
        machine.soft_reset()


def finish() -> None:
    remove_listed("stale")
    move(staging + "/files", root)
    put_boot("boot")
    boot_again()
