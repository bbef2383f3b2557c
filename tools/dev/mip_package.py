"""Writes the package files that `mpremote mip install` reads, from the tree."""

import json
import tomllib

from dev.environment import ROOT

_LIB = ROOT / "lib"


def _package_file(modules: list[str]) -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    urls = ",\n".join(f"    {json.dumps([path, 'lib/' + path])}" for path in modules)
    return f'{{\n  "version": "{project["version"]}",\n  "urls": [\n{urls}\n  ]\n}}\n'


def package_files() -> dict[str, str]:
    """The text of each file, by name. Only tests need the testkit, so it goes apart."""
    modules = sorted(p.relative_to(_LIB).as_posix() for p in _LIB.rglob("*.py"))
    testkit = [path for path in modules if path.startswith("perdure/testkit/")]
    return {
        "package.json": _package_file([p for p in modules if p not in testkit]),
        "package-testkit.json": _package_file(testkit),
    }


if __name__ == "__main__":
    for name, text in package_files().items():
        (ROOT / name).write_text(text, newline="\n")
