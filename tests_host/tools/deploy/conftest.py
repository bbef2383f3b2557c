import pytest

from perdure_tools.link import ports


@pytest.fixture(autouse=True)
def no_real_boards(monkeypatch):
    monkeypatch.setattr(ports, "comports", list)
