"""Writes the package files that `mpremote mip install` reads, from the tree."""

import argparse
import ast
import json
import shutil
import sys
import tomllib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dev.environment import ROOT
from dev.manual_names import MANUAL_NAMES, manual_names_file
from perdure_tools.deploy.bundle import compiled
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.deploy.layers import all_sources, layer_of_file
from perdure_tools.deploy.packed import packed_library
from perdure_tools.packing.usage import usage_of
from perdure_tools.toolchain.interpreters import find_builds

# These layers are separate packages: each file takes whole 4 KiB blocks, so the whole
# library would not fit a Pico W.
_APART = {
    "remote": "package-cluster.json",
    "cluster": "package-cluster.json",
    "management": "package-management.json",
    "mqtt": "package-mqtt.json",
    "nats": "package-nats.json",
    "testkit": "package-testkit.json",
}
# So are these modules, or the source would leave a Pico no room for a journal.
_EXTRAS = """
    device/cycle device/wake device/trigger device/durable_timer device/schedule
    device/weekly_times actor/coroutines _io/job _io/cpython_loop _io/micropython_loop
""".split()
_EXTRAS_PACKAGE = "package-extras.json"
# A device needs these only with a broker.
_WITH_MQTT = """
    homeassistant/bridge homeassistant/diagnostics homeassistant/discovery
    homeassistant/record
""".split()
_WITH_MANAGEMENT = "device/managed", "device/restart"


def _packages(paths: Iterable[str]) -> dict[str, list[str]]:
    packages: dict[str, list[str]] = {_EXTRAS_PACKAGE: []}
    for path in sorted(paths):
        name = _APART.get(layer_of_file(path, _APART), "package.json")
        module = path.removeprefix("perdure/").rpartition(".")[0]
        if module in _EXTRAS:
            name = _EXTRAS_PACKAGE
        elif module in _WITH_MANAGEMENT:
            name = _APART["management"]
        elif module in _WITH_MQTT:
            name = _APART["mqtt"]
        packages.setdefault(name, []).append(path)
    return packages


def _package_file(paths: list[str], folder: str) -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    urls = ",\n".join(f"    {json.dumps([path, folder + path])}" for path in paths)
    return f'{{\n  "version": "{project["version"]}",\n  "urls": [\n{urls}\n  ]\n}}\n'


def source_packages() -> dict[str, str]:
    """The text that each package file in the repository should have."""
    packages = _packages(all_sources())
    return {name: _package_file(paths, "lib/") for name, paths in packages.items()}


def find_compiler() -> str | None:
    beside = [str(b.path.with_name("mpy-cross")) for b in find_builds().values()]
    return next(filter(None, (shutil.which(p) for p in [*beside, "mpy-cross"])), None)


def compile_packages(
    compiler: str, folder: Path, packed: bool = True, scripts: Iterable[bytes] = ()
) -> None:
    """Fills `folder` with the same packages as bytecode, which suits every board.

    The packed library keeps the names that the manual shows, and those of `scripts`.
    """
    cross = Compiler(compiler, compiler, (6, 0))
    if packed:
        usage = replace(usage_of(map(ast.parse, scripts)), whole=True)
        files = packed_library(all_sources(), cross, usage)
    else:
        files = compiled(all_sources(), cross)
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    for name, paths in _packages(files).items():
        (folder / name).write_text(_package_file(paths, ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", metavar="FOLDER", type=Path)
    folder = parser.parse_args().compile
    if folder is None:
        for name, text in source_packages().items():
            (ROOT / name).write_text(text, newline="\n")
        MANUAL_NAMES.write_text(manual_names_file(), newline="\n")
    elif compiler := find_compiler():
        compile_packages(compiler, folder)
        print(f"Install with: mpremote mip install {folder.as_posix()}/package.json")
    else:
        sys.exit("There is no mpy-cross on the PATH or beside MicroPython.")


if __name__ == "__main__":
    main()
