"""Runs mypy --strict on board code against each port's stubs, and on tools/.

Name some of rp2, esp32 and cpython to run only those.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from dev.environment import PORT_STUBS, ROOT, stubs_folder

_TEMPLATES = ROOT / "tools/perdure_tools/templates"


def _template_sources() -> list[str]:
    """Their board code. The counter has no annotations, like the tutorial that uses it."""
    return [
        str(path)
        for path in sorted(_TEMPLATES.glob("*/*.py"))
        if path.parent.name != "counter" and not path.name.startswith("test_")
    ]


def _mypy(target: str) -> tuple[bool, str]:
    command = [sys.executable, "-m", "mypy", f"--cache-dir=.mypy_cache/{target}"]
    if target == "cpython":
        search = ["lib", "tools"]
        # lib/ is judged against the boards' stubs; here it only lends its types.
        command += ["--follow-imports=silent", "tools"]
    else:
        stubs = str(stubs_folder(target))
        search = ["lib", stubs, str(_TEMPLATES), str(_TEMPLATES / "irrigation-page")]
        command += ["--no-site-packages", "--custom-typeshed-dir", stubs]
        command += ["--follow-imports=silent", "--explicit-package-bases"]
        command += [
            folder
            for folder in ("lib/perdure", "firmware", "boards")
            if any((ROOT / folder).rglob("*.py"))
        ]
        command += _template_sources()
    done = subprocess.run(
        command,
        cwd=ROOT,
        env={**os.environ, "MYPYPATH": os.pathsep.join(search), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    return done.returncode == 0, done.stdout + done.stderr


def main() -> int:
    known = [*PORT_STUBS, "cpython"]
    targets = sys.argv[1:] or known
    if not set(targets) <= set(known):
        sys.exit(f"mypy's targets are {', '.join(known)}")
    with ThreadPoolExecutor(len(targets)) as pool:
        results = list(pool.map(_mypy, targets))
    for target, (_, output) in zip(targets, results):
        print(f"mypy, {target}: {output}", end="")
    return 0 if all(passed for passed, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
