import pytest

from perdure_tools.firmware import rp2_drive
from perdure_tools.link import ports


@pytest.fixture(autouse=True)
def nothing_attached(tmp_path, monkeypatch):
    """These tests see only the ports and drives that they make."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ports, "attached", list)
    monkeypatch.setattr(rp2_drive, "_mount_points", lambda: list(tmp_path.glob("RP*")))
