"""Writes the package files that `mpremote mip install` reads, from the tree."""

import argparse
import json
import shutil
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path

from dev.environment import ROOT
from perdure_tools.deploy.bundle import compiled
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.deploy.layers import all_sources
from perdure_tools.deploy.packed import packed_library
from perdure_tools.toolchain.interpreters import find_builds

# Each file takes whole 4 KiB blocks, and all of them would not fit a Pico W.
_APART = {
    "remote": "package-cluster.json",
    "cluster": "package-cluster.json",
    "mqtt": "package-mqtt.json",
    "nats": "package-nats.json",
    "testkit": "package-testkit.json",
}


def _packages(paths: Iterable[str]) -> dict[str, list[str]]:
    packages: dict[str, list[str]] = {}
    for path in sorted(paths):
        name = _APART.get(path.split("/")[1], "package.json")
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


def compile_packages(compiler: str, folder: Path, packed: bool = True) -> None:
    """Fills `folder` with the same packages as bytecode, which suits every board."""
    build = packed_library if packed else compiled
    files = build(all_sources(), Compiler(compiler, compiler, (6, 0)))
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
    elif compiler := find_compiler():
        compile_packages(compiler, folder)
        print(f"Install with: mpremote mip install {folder.as_posix()}/package.json")
    else:
        sys.exit("There is no mpy-cross on the PATH or beside MicroPython.")


if __name__ == "__main__":
    main()
