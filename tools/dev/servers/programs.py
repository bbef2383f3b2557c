"""Unpacks the servers into .venv, with the libraries that let them run on any Debian."""

import fcntl
import shutil
from pathlib import Path

from dev.environment import VENV
from perdure_tools.toolchain import debian

# Debian's suites. "sid" has whichever nats-server is the newest when it is unpacked.
OLD, STABLE, NEWEST = "bookworm", "trixie", "sid"
_PACKAGES = {
    STABLE: """nats-server mosquitto mosquitto-clients libc6 libcap2 libcjson1 libdlt2
        libgcc-s1 libmosquitto1 libssl3t64 libsystemd0 libwebsockets19t64 libwrap0
        libzstd1 zlib1g""",
    OLD: "nats-server libc6",
    NEWEST: "nats-server libc6",
}


def unpacked(suite: str = STABLE) -> Path:
    """The folder with the packages of `suite`."""
    folder = VENV / "servers" / suite
    folder.parent.mkdir(exist_ok=True)
    with (folder.parent / f"{suite}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the test workers all start at once
        if not folder.exists():
            print(f"Unpacking the servers of Debian {suite} into .venv", flush=True)
            unfinished = folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            architecture = debian.native_architecture()
            names = _PACKAGES[suite].split()
            debian.unpack_packages(names, unfinished, architecture, suite)
            unfinished.rename(folder)
    return folder


def command(name: str, suite: str = STABLE) -> list[str]:
    """What starts the program `name`, through its own loader and C library."""
    folder = unpacked(suite)
    loader = next(folder.glob(f"{'' if suite == OLD else 'usr/'}lib/*/ld-linux*.so.*"))
    program = next(folder.glob(f"usr/*bin/{name}"))
    return [str(loader), "--library-path", str(loader.parent), str(program)]
