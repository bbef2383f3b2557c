"""Runs MicroPython's own build for a board, with compiled modules to freeze into it."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from perdure_tools.deploy.compiler import Compiler, compiler_at
from perdure_tools.errors import CommandError
from perdure_tools.firmware.files import Firmware, read_firmware
from perdure_tools.firmware.rp2 import TooLarge, uf2_of_program
from perdure_tools.firmware.source_tree import Target
from perdure_tools.packing import bytecode
from perdure_tools.terminal import printable

_LINES_SHOWN = 25
# What the ports' Makefiles would take from our caller's environment, or its `make`.
_NOT_INHERITED = """
BOARD BOARD_DIR BOARD_VARIANT BUILD FROZEN_MANIFEST MAKEFLAGS MAKELEVEL MFLAGS
PICO_SDK_PATH PORT
""".split()
_CONFIGURING = "CMAKE_ARGS IDF_PATH PICO_TOOLCHAIN_PATH USER_C_MODULES".split()
# From the linker, the ESP-IDF's check of partitions, and the port's makeimg.py.
_OVERFLOW = re.compile(
    r"region .FLASH. overflowed by (\d+) bytes"
    r"|too small for binary[^(]*\(overflow (0x[0-9a-f]+)\)"
    r"|application overflows allocated space of \d+ bytes by (\d+) bytes"
)


class Build:
    """One board's folder of objects. It is kept, so that later builds take seconds."""

    def __init__(self, target: Target) -> None:
        self.target = target
        name = "-".join(filter(None, [target.definition.name, target.variant]))
        # MicroPython's .gitignore has "build-*".
        self.folder = target.port / f"build-perdure-{name}"
        self.log = self.folder / "build.log"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for any other build in this source, since they share mpy-cross."""
        assert sys.platform != "win32"
        import fcntl

        with (self.target.source / "py/mpconfig.h").open() as anchor:
            fcntl.flock(anchor, fcntl.LOCK_EX)
            self.folder.mkdir(exist_ok=True)
            yield

    def compiler(self) -> Compiler:
        """The source's own mpy-cross, whose output its freezer is sure to take."""
        folder = self.target.source / "mpy-cross"
        self._make(folder, "USER_C_MODULES=")
        found = compiler_at(str(folder / "build/mpy-cross"))
        if found is None or found.version[0] != bytecode.VERSION:
            raise CommandError(
                f"the mpy-cross of {self.target.source} does not write .mpy files of "
                f"version {bytecode.VERSION}. Check out a release of MicroPython 1."
            )
        return found

    def run(self, modules: Mapping[str, bytes]) -> Firmware:
        """Raises `TooLarge` if the result would not fit the board."""
        target, objects = self.target, self.folder / "objects"
        manifest = self._write_manifest(modules)
        self._forget_other_configuration(objects)
        # The build renews this when a module changes, but not when one is removed.
        (objects / "frozen_content.c").unlink(missing_ok=True)
        variables = [f"BUILD={objects}", f"FROZEN_MANIFEST={manifest}"]
        self._make(target.port, *target.make_variables(), *variables)
        result = objects / "firmware.bin"
        if target.port.name == "rp2":
            cache = (objects / "CMakeCache.txt").read_text("utf-8", "replace")
            (platform,) = re.findall(r"(?m)^PICO_PLATFORM:\w+=(.*)", cache)
            uf2 = uf2_of_program(result.read_bytes(), platform)
            (result := result.with_suffix(".uf2")).write_bytes(uf2)
        return read_firmware(result)

    def _forget_other_configuration(self, objects: Path) -> None:
        """CMake is configured once, and would ignore a change of these."""
        values = [str(self.folder), *self.target.make_variables()]
        values += [f"{name}={os.environ.get(name, '')}" for name in _CONFIGURING]
        stamp, text = self.folder / "configured.txt", "\n".join(values)
        if not stamp.exists() or stamp.read_text("utf-8") != text:
            shutil.rmtree(objects, ignore_errors=True)
            stamp.write_text(text, "utf-8")

    def _write_manifest(self, modules: Mapping[str, bytes]) -> Path:
        frozen = self.folder / "frozen"
        shutil.rmtree(frozen, ignore_errors=True)
        frozen.mkdir()
        for name, data in modules.items():
            (frozen / name).parent.mkdir(parents=True, exist_ok=True)
            (frozen / name).write_bytes(data)
        # Naming a manifest replaces the usual one, which has the port's boot script.
        has_its_own = (self.target.definition / "manifest.py").exists()
        usual = "$(BOARD_DIR)" if has_its_own else "$(PORT_DIR)/boards"
        lines = [f'include("{usual}/manifest.py")']
        lines += [f'freeze_mpy(".", "{name}")' for name in sorted(modules)]
        (frozen / "manifest.py").write_text("\n".join([*lines, ""]))
        return frozen / "manifest.py"

    def _make(self, folder: Path, *variables: str) -> None:
        environment = {k: v for k, v in os.environ.items() if k not in _NOT_INHERITED}
        # The Pico SDK would download and compile picotool, only to write the UF2 file.
        earlier = environment.get("CMAKE_ARGS", "")
        environment["CMAKE_ARGS"] = f"{earlier} -DPICO_NO_PICOTOOL=1"
        with self.log.open("wb") as log:
            status = subprocess.call(
                ["make", f"-j{os.cpu_count() or 1}", "-C", str(folder), *variables],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        if not status:
            return
        said = self.log.read_text("utf-8", "replace")
        if found := _OVERFLOW.search(said):
            excess = int("".join(found.groups("")), 0)
            raise TooLarge("the firmware is too large", excess)
        for line in said.splitlines()[-_LINES_SHOWN:]:
            print(printable(line.expandtabs()), file=sys.stderr)
        raise CommandError(
            f"MicroPython's build failed; see {self.log}. After a change of compiler "
            f"or of MicroPython's version, remove {self.folder}."
        )
