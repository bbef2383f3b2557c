"""Fixtures that give a test each interpreter in turn, or skip it if one is missing."""

import functools

import pytest

from perdure_tools.board import VirtualBoard
from perdure_tools.toolchain.interpreters import CPYTHON, find_builds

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
