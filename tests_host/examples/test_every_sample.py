"""Each persistent sample, as it stands, checks its commands and outlasts its journal."""

import dataclasses

import pytest
from sample_sources import (
    assert_outlasts_its_journal,
    assert_wakes_at_a_steady_cost,
    persistent_samples,
)
from sample_uses import USES

SAMPLES = persistent_samples()
SMALL = 6  # blocks, the fewest that a journal can have


def test_every_persistent_sample_has_a_use():
    assert sorted(SAMPLES) == sorted(USES), "sample_uses.py must list each sample"


# The soak has the other interpreters, and a board's smallest journal.
@pytest.mark.parametrize("name", USES)
def test_a_sample_stores_ten_journals_and_no_bad_command(name, micropython32, tmp_path):
    assert_outlasts_its_journal(micropython32, name, SAMPLES[name], tmp_path, SMALL)


def test_the_actor_meter_counts_on_while_its_broker_is_away(micropython32, tmp_path):
    name = "actor_meter:WaterMeter"
    assert_outlasts_its_journal(
        micropython32, name, SAMPLES[name], tmp_path, SMALL, broker=True
    )


def test_the_sleeping_logger_has_a_steady_cost_at_each_wake(micropython32, tmp_path):
    assert_wakes_at_a_steady_cost(
        micropython32, tmp_path, 8, journals=3, most_wakes=110
    )


@pytest.mark.parametrize(
    "removed, complaint",
    [
        ('snapshot_fields = ("litres",)', "JournalFull"),
        (" and command > 0", "it stored -1000000000"),
    ],
)
def test_a_faulty_meter_is_caught(removed, complaint, micropython32, tmp_path):
    sound = SAMPLES["README:Meter"]
    faulty = dataclasses.replace(sound, source=sound.source.replace(removed, ""))
    with pytest.raises(AssertionError, match=complaint):
        assert_outlasts_its_journal(
            micropython32, "README:Meter", faulty, tmp_path, SMALL
        )
