"""The ordered channel's seeded tests, with many more seeds."""

import runpy

import pytest

from support.board_scripts import ROOT

CHANNEL = runpy.run_path(ROOT / "tests_device/remote/test_remote_channel.py")


@pytest.mark.parametrize("scenario", ["mixed_sizes", "dialling_at_once", "reboots"])
def test_remoting_keeps_its_guarantees_under_500_random_seeds(scenario):
    for seed in range(100, 600):
        print("seed", seed)
        CHANNEL[scenario](seed)
