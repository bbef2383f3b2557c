"""Fixtures for tests on emulated Wi-Fi boards, whose firmware `make test-wifi` builds."""

import pytest

from dev.wifi import Lab


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab
        for board in lab.boards:  # pytest shows it if the test has failed
            print(f"{board.address} at {lab.seconds:.1f} s:\n{board.printed[-4000:]}")
