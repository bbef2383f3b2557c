"""Fixtures for each interpreter in turn (a missing one skips), and for the wheel."""

import contextlib
import functools
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from perdure_tools.board import VirtualBoard
from perdure_tools.toolchain.interpreters import CPYTHON, find_builds
from support.board_scripts import ROOT

_builds = functools.cache(find_builds)


def _build(bits):
    if bits not in _builds():
        pytest.skip(f"no {bits}-bit MicroPython")
    return _builds()[bits]


@pytest.fixture(scope="session", params=[32, 64], ids="micropython{}".format)
def micropython(request):
    return _build(request.param)


@pytest.fixture(scope="session")
def micropython32():
    return _build(32)


@pytest.fixture(scope="session", params=["micropython32", "micropython64", "cpython"])
def interpreter(request):
    return CPYTHON if request.param == "cpython" else _build(int(request.param[-2:]))


@pytest.fixture
def blank_board(interpreter, tmp_path):
    """A running virtual board with nothing on it, on each interpreter."""
    with VirtualBoard(tmp_path / "a board.flash", interpreter=interpreter) as board:
        yield board


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The path of a wheel built from the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    """The folder with `python` and `perdure` of a new venv that has the wheel in it.

    It borrows the dependencies from this environment, and cannot see the checkout.
    """
    folder = tmp_path_factory.mktemp("a venv")
    venv.create(folder, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    pip = [sys.executable, "-m", "pip", "--python", folder]
    options = ["--quiet", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "install", *options, wheel], check=True)
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return Path(paths["scripts"])


@pytest.fixture
def new_site(tmp_path, micropython32):
    """Makes a server, and an app with a key that uses it."""
    # Here, since Windows runs this file too, and has no servers.
    from dev.managed_site import APP, Site
    from dev.servers import Mosquitto

    with contextlib.ExitStack() as stack:

        def make(files=APP, kind=Mosquitto, server_options=None, **settings):
            server = stack.enter_context(
                kind(tmp_path / "server", **server_options or {})
            )
            site = Site(tmp_path, server, micropython32, files, **settings)
            return stack.enter_context(site)

        yield make
