"""A survey reads any image, and ends with an answer or a clear error."""

import pytest

from perdure.persistence import JournalError
from perdure_tools.journal.survey import survey
from support.flash_fuzz import Fuzzer, flash_with_huge_lengths
from support.flash_golden import CONTENTS, image
from support.flash_model import Dice


@pytest.mark.parametrize("version", [1, 2])
def test_a_survey_finds_all_of_a_golden_image_and_no_damage(version):
    found = survey(image(f"flash/golden-v{version}.zlib"))
    assert (found.version, found.damage) == (version, [])
    assert {
        each.persistence_id: (each.highest, len(each.events), len(each.snapshots))
        for each in found.ids
    } == {
        name: (highest, len(events), len(snapshots))
        for name, (highest, _, events, snapshots) in CONTENTS.items()
    }


@pytest.mark.parametrize(
    "seed, how, rounds", [(1, "flip", 45), (2, "smear", 45), (3, "forge", 240)]
)
def test_a_survey_of_a_spoilt_image_gives_an_answer_or_a_clear_error(seed, how, rounds):
    fuzzer, surveys = Fuzzer(seed), []
    spoil = getattr(fuzzer, how)
    fuzzer.run(spoil, rounds, lambda data: surveys.append(survey(data)))
    assert len(surveys) > rounds // 2
    assert sum(bool(found.damage) for found in surveys) > rounds // 10


def test_a_survey_refuses_random_bytes():
    dice = Dice(4)
    with pytest.raises(JournalError, match="holds no journal"):
        survey(bytes(dice.below(256) for _ in range(6 * 4096)))


def test_a_survey_reads_records_with_lengths_of_four_gigabytes():
    assert survey(flash_with_huge_lengths().image()).ids[0].highest == 1
