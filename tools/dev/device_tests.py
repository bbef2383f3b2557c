"""Runs tests_device on an attached board, or on a new virtual one.

The board reads the library and the tests, compiled, from this computer through
mpremote's mount, so its app stays as it is. Each file starts from a soft reset.
"""

import argparse
import contextlib
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dev.environment import ROOT
from perdure_tools.board import VirtualBoard
from perdure_tools.deploy.bundle import compiled
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.deploy.log import Log
from perdure_tools.errors import CommandError
from perdure_tools.link.connection import Connection
from perdure_tools.terminal import complain, remark

_TESTS = ROOT / "tests_device"
_SELECTION = _TESTS / "on_boards.txt"
_PICO_HEAP_KIB = 232
_SILENCE_SECONDS = 1800
# Without this module boot() finds no journal, so no test can open the board's own.
_WITHHELD = "lib/perdure/device/storage.py"
# Tests that use these swap the filesystem or the hardware for stand-ins.
_STAND_INS = re.compile(
    r"^from support(\.| import )(simulated_|reserved_cuts|examples)", re.M
)

_RUN = """
sys.path[:] = ['/remote/lib', '/remote/tests_device', '.frozen']
for name in list(sys.modules):
    if name.split('.')[0] == 'perdure':
        del sys.modules[name]
if hasattr(os, 'putenv'):  # The virtual board has this computer's environment.
    os.putenv('TMPDIR', '/')
sys.path.append({path!r}.rpartition('/')[0])
module = __import__({module!r})
for name in dir(module):
    if name.startswith('test_') and name not in {tests!r}:
        delattr(module, name)
passed = __import__('run').main([{path!r}])
"""


def select(names: list[str], everything: bool) -> tuple[dict[Path, list[str]], int]:
    """The tests to run in each file, and how many others there are."""
    lines = _SELECTION.read_text("utf-8").splitlines()
    rules = [line for line in lines if line and not line.startswith("#")]
    chosen, left_out = {}, 0
    for path in _files(names):
        source = path.read_text("utf-8")
        tests = re.findall(r"^def (test_\w+)", source, re.MULTILINE)
        fit = [
            test
            for test in tests
            if not _STAND_INS.search(source)
            and (everything or _is_listed(f"{_name(path)}::{test}", rules))
        ]
        left_out += len(tests) - len(fit)
        if fit:
            chosen[path] = fit
    return chosen, left_out


def _files(names: list[str]) -> Iterator[Path]:
    for path in (Path(name).resolve() for name in names or [str(_TESTS)]):
        if not path.exists() or not path.is_relative_to(_TESTS):
            raise CommandError(f"{path} is no file or folder of tests_device")
        yield from sorted(path.rglob("test_*.py")) if path.is_dir() else [path]


def _is_listed(test: str, rules: list[str]) -> bool:
    matching = [rule for rule in rules if test.startswith(rule.lstrip("!"))]
    return bool(matching) and not matching[-1].startswith("!")


def run_tests(port: str, files: dict[Path, list[str]]) -> list[Path]:
    """Returns the files that failed."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Connection(port)) as connection,
    ):
        with connection.stopped(restart=False) as link:
            link.facts.require_supported()
            remark(f"{link.facts.machine} on {link.port}, {link.facts.firmware}")
        _compile(link.facts.mpy, Path(folder))
        try:
            return [
                path
                for path, tests in files.items()
                if not _passes(connection, folder, path, tests)
            ]
        finally:
            with contextlib.suppress(CommandError), connection.stopped(restart=True):
                pass


def _compile(mpy: int, folder: Path) -> None:
    if (compiler := compiler_for(mpy)) is None:
        raise CommandError("the board takes no .mpy that mpy-cross here writes")
    paths = [*ROOT.glob("lib/**/*.py"), *_TESTS.rglob("*.py")]
    sources = {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in paths}
    del sources[_WITHHELD], sources["tests_device/conftest.py"]
    for name, data in compiled(sources, compiler).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _passes(connection: Connection, folder: str, path: Path, tests: list[str]) -> bool:
    remark(_name(path))
    transport, log = connection.transport, Log()
    on_board = "/remote/tests_device/" + _name(path).removesuffix(".py") + ".mpy"
    code = _RUN.format(path=on_board, module=path.stem, tests=tests)
    with connection.stopped(restart=False):
        serial = transport.serial
        transport.mount_local(folder)
        try:
            _, error = transport.exec_raw(
                code, _SILENCE_SECONDS, lambda data: log.add(data.rstrip(b"\x04"))
            )
            log.add(error)
            return not error and bool(transport.eval("passed"))
        finally:
            # The next soft reset unmounts it, even if the heap is full.
            transport.serial, transport.mounted = serial, False


def _name(path: Path) -> str:
    return path.relative_to(_TESTS).as_posix()


@contextlib.contextmanager
def _port(named: str | None) -> Iterator[str]:
    if named:
        yield named
        return
    with tempfile.TemporaryDirectory() as folder:
        with VirtualBoard(
            Path(folder, "board.flash"), heap_kib=_PICO_HEAP_KIB
        ) as board:
            yield board.port


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", help="a port, or auto (default: a virtual board)")
    parser.add_argument(
        "--all", action="store_true", help="also the tests that need a larger heap"
    )
    parser.add_argument("tests", nargs="*", help="files or folders of tests_device")
    args = parser.parse_args()
    try:
        files, left_out = select(args.tests, args.all)
        if not files:
            raise CommandError(f"none of these tests is for boards; see {_SELECTION}")
        with _port(args.port) as port:
            failed = run_tests(port, files)
    except CommandError as error:
        complain(str(error))
        return 1
    remark(
        f"{len(files) - len(failed)} of {len(files)} files passed. They ran "
        f"{sum(map(len, files.values()))} tests; {left_out} others are left to `make test`."
    )
    for path in failed:
        remark(f"FAILED {_name(path)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
