"""Writes the package files that `mpremote mip install` reads, from the tree."""

import argparse
import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from dev.environment import ROOT
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import find_builds

_LIB = ROOT / "lib"
# Each file takes whole 4 KiB blocks, and all of them would not fit a Pico W.
_APART = {
    "remote": "package-cluster.json",
    "cluster": "package-cluster.json",
    "mqtt": "package-mqtt.json",
    "nats": "package-nats.json",
    "testkit": "package-testkit.json",
}


def _packages() -> dict[str, list[str]]:
    packages: dict[str, list[str]] = {}
    for path in sorted(p.relative_to(_LIB).as_posix() for p in _LIB.rglob("*.py")):
        name = _APART.get(path.split("/")[1], "package.json")
        packages.setdefault(name, []).append(path)
    return packages


def _package_file(paths: list[str], folder: str) -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    urls = ",\n".join(f"    {json.dumps([path, folder + path])}" for path in paths)
    return f'{{\n  "version": "{project["version"]}",\n  "urls": [\n{urls}\n  ]\n}}\n'


def source_packages() -> dict[str, str]:
    """The text that each package file in the repository should have."""
    return {name: _package_file(paths, "lib/") for name, paths in _packages().items()}


def find_compiler() -> str | None:
    beside = [str(b.path.with_name("mpy-cross")) for b in find_builds().values()]
    return next(filter(None, (shutil.which(p) for p in [*beside, "mpy-cross"])), None)


def compile_packages(compiler: str, folder: Path) -> None:
    """Fills `folder` with the same packages as bytecode, which suits every board."""
    for name, modules in _packages().items():
        compiled = [module.removesuffix(".py") + ".mpy" for module in modules]
        for module, target in zip(modules, compiled):
            output = folder.absolute() / target
            output.parent.mkdir(parents=True, exist_ok=True)
            done = subprocess.run(
                [compiler, "-o", output, module],
                cwd=_LIB,
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise CommandError(f"mpy-cross failed on {module}: {done.stderr}")
        (folder / name).write_text(_package_file(compiled, ""))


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
