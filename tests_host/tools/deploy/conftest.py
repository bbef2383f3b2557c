import contextlib

import pytest

from perdure_tools.link import ports
from support.deploy_samples import board_with


@pytest.fixture(autouse=True)
def no_real_boards(monkeypatch):
    monkeypatch.setattr(ports, "comports", list)


@pytest.fixture
def plug_in(micropython32, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda files=None, **options: stack.enter_context(
            board_with(tmp_path / "flash", micropython32, files, **options)
        )
