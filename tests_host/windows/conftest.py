import re
import subprocess
from typing import NamedTuple

import pytest

from dev.windows import wine
from perdure_tools.board import VirtualBoard

WINES_OWN = re.compile(rb"Wine cannot find the FreeType.*?freetype.org\n", re.DOTALL)


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def windows(tmp_path):
    """Runs a program of the user's venv to its end, with its output redirected."""

    def run(program, *arguments, cwd=tmp_path, input=b"", check=True):
        child = wine.start(wine.SCRIPTS / f"{program}.exe", *arguments, cwd=cwd)
        try:
            streams = child.communicate(input, timeout=400)
        except subprocess.TimeoutExpired:
            child.kill()
            raise
        streams = streams[0], WINES_OWN.sub(b"", streams[1])
        texts = [s.decode(errors="replace").replace("\r\n", "\n") for s in streams]
        done = Done(child.returncode, *texts)
        assert not check or (done.status, done.err) == (0, ""), done.out + done.err
        return done

    return run


@pytest.fixture
def board(micropython32, tmp_path):
    """Real MicroPython, which runs on Linux, behind a port that Windows can open."""
    flash = tmp_path / "board.flash"
    with VirtualBoard(flash, interpreter=micropython32, use_socket=True) as board:
        yield board
