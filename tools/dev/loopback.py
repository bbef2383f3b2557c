"""Members of a cluster as real processes on 127.0.0.1, for the demo, tests and bench."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mpremote.romfs import VfsRomWriter

from dev.environment import ROOT
from dev.mip_package import compile_packages, find_compiler
from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.bundle import bundle
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import Interpreter

FARM = ROOT / "firmware/examples/farm/main.py"

# Bytecode in a ROMFS runs in place, and memory from malloc is outside the GC heap.
_MOUNT_ROM = """
import ffi, os, uctypes, vfs
size = os.stat(%(image)r)[6]
rom = uctypes.bytearray_at(ffi.open(None).func("p", "malloc", "i")(size), size)
with open(%(image)r, "rb") as file:
    file.readinto(rom)
vfs.mount(vfs.VfsRom(rom), "/perdure-rom")
"""


@dataclass(frozen=True)
class Library:
    """Perdure as .mpy files in `folder`, and the same files as a ROMFS image."""

    folder: Path
    image: Path


def compile_library(folder: Path, app: Path | None = None) -> Library:
    """All of it, or what `perdure deploy` would send for the app in the folder `app`."""
    program = find_compiler()
    if program is None:
        raise CommandError("there is no mpy-cross on the PATH or beside MicroPython")
    if app is None:
        compile_packages(program, folder)
    else:
        files = bundle(read_app(app), Compiler(program, program, (6, 0)), "")
        for name in [name for name in files if name.startswith("perdure/")]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(files[name])
    rom: Any = VfsRomWriter()  # type: ignore[no-untyped-call]

    def add(path: Path) -> None:
        if path.is_dir():
            rom.opendir(path.name)
            for entry in sorted(path.iterdir()):
                add(entry)
            rom.closedir()
        else:
            rom.mkfile(path.name, path.read_bytes())

    add(folder / "perdure")
    (folder / "perdure.romfs").write_bytes(rom.finalise())
    return Library(folder, folder / "perdure.romfs")


@dataclass(frozen=True)
class MicroPython:
    build: Interpreter
    library: Library
    heap_kib: int
    # With the code outside the heap, much as in frozen firmware.
    in_rom: bool = False

    def command(self) -> list[str]:
        """Runs the main.py of the working folder."""
        command = [str(self.build.path), "-X", f"heapsize={self.heap_kib}K"]
        if not self.in_rom:
            return [*command, "main.py"]
        mount = _MOUNT_ROM % {"image": str(self.library.image)}
        return [*command, "-c", mount + "execfile('main.py')"]

    def environment(self) -> dict[str, str]:
        folder = "/perdure-rom" if self.in_rom else self.library.folder
        return {"MICROPYPATH": f".frozen:{folder}"}


def free_ports(count: int) -> list[int]:
    """Asks the OS for free ports, since MicroPython cannot tell which port it was given
    after binding port 0."""
    sockets = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(count)]
    try:
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]
    finally:
        for each in sockets:
            each.close()


def write_app(
    folder: Path, main: Path, name: str, key: str, cluster: dict[str, Any]
) -> Path:
    settings = {"node_name": name, "journal_kib": 64, "cluster": cluster}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "main.py").write_bytes(main.read_bytes())
    (folder / "perdure.json").write_text(json.dumps(settings))
    (folder / "perdure.secrets.json").write_text(json.dumps({"cluster": {"key": key}}))
    return folder


def write_nats_app(
    folder: Path, main: Path, name: str, key: str, servers: list[str], **nats: Any
) -> Path:
    """The same app, on NATS, with its journal on JetStream unless `nats` says not."""
    write_app(folder, main, name, key, {})
    nats = {"servers": servers, "journal": "jetstream"} | nats
    settings = {"node_name": name, "cluster": {"name": "farm"}, "nats": nats}
    (folder / "perdure.json").write_text(json.dumps(settings))
    return folder


def over_udp(port: int, seed_ports: list[int], **rest: Any) -> dict[str, Any]:
    seeds = [f"127.0.0.1:{seed}" for seed in seed_ports]
    return {"name": "farm", "host": "127.0.0.1", "port": port, "seeds": seeds, **rest}


class Process:
    """Runs the app in `folder`, under CPython unless it is given a MicroPython."""

    def __init__(self, folder: Path, micropython: MicroPython | None = None) -> None:
        self.folder = folder
        self._micropython = micropython
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def start(self) -> None:
        command = [sys.executable, "-u", "main.py"]
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "lib")}
        if self._micropython:
            command = self._micropython.command()
            environment |= self._micropython.environment()
        with (self.folder / "log.txt").open("ab") as log:
            self.child = subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def kill(self) -> None:
        """Kills the process as `kill -9` does, to simulate a power cut."""
        self.child.kill()
        self.child.wait()

    @property
    def log(self) -> str:
        return (self.folder / "log.txt").read_text(errors="replace")
