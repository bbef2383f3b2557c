from support.board_scripts import ROOT
from support.manual import samples


def test_the_manuals_test_passes_as_printed(tmp_path, monkeypatch):
    sample, _ = samples("testing.md", section="The virtual board")
    example = {}
    exec(sample, example)
    monkeypatch.chdir(ROOT)
    example["test_a_litre_outlives_a_torn_write"](tmp_path)


def test_the_manuals_outage_test_passes_as_printed(board, board_broker, monkeypatch):
    example = {}
    exec(samples("testing.md", section="The virtual board")[1], example)
    monkeypatch.chdir(ROOT)
    example["test_the_meter_reports_after_an_outage"](board, board_broker)
