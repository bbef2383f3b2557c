"""The packer's list of the names that the manual shows."""

from dev.manual_names import shown_names
from perdure_tools.packing.vocabulary import manual_names


def test_the_packer_keeps_every_name_of_the_library_that_the_manual_shows():
    shown = shown_names()
    assert {"run_forever", "perdure.codec"} <= shown
    assert shown - manual_names() == set(), "run `make package`"
