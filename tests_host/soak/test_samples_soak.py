"""The samples at full size. `pytest -s` shows the figures."""

import sys

import pytest

from support.board_scripts import ROOT

sys.path.append(str(ROOT / "tests_host/examples"))

from first_meter_trial import assert_counts_through_cuts
from sample_sources import (
    assert_outlasts_its_journal,
    assert_wakes_at_a_steady_cost,
    persistent_samples,
)

SAMPLES = persistent_samples()
BLOCKS = 16  # A board's smallest journal.


def test_the_readmes_meter_counts_a_million_events_through_1000_cuts(
    micropython32, tmp_path
):
    print(assert_counts_through_cuts(micropython32, tmp_path, 1_000_000, 1000))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_stores_ten_journals_of_a_board(name, interpreter, tmp_path):
    assert_outlasts_its_journal(interpreter, name, SAMPLES[name], tmp_path, BLOCKS)


def test_the_sleeping_logger_wakes_for_ten_journals_of_a_board(micropython32, tmp_path):
    print(
        assert_wakes_at_a_steady_cost(
            micropython32, tmp_path, BLOCKS, 10, most_wakes=10_000
        )
    )
