"""`perdure doctor`, against the virtual board."""

import json

from support.deploy_samples import JOURNAL, assert_refused, write_app
from support.journal_samples import journal_of, perdure


def test_doctor_and_inspect_show_crashes_and_write_nothing(plug_in, capsys, tmp_path):
    crash = {
        "version": 1,
        "what": "/user/meter failed",
        "traceback": 'Traceback:\n  File "a.py", line 3\nValueError: \x1b[2J',
        "count": 3,
        "time_ms": 1_798_200_000_000,
        "uptime_ms": 5123,
    }
    files = {"perdure-crashes.jsonl": json.dumps(crash) + "\n{torn"}
    board = plug_in(files)
    heading = "failed (at least 3 times, 2026-12-25 12:00:00 UTC, 5 s after boot)"
    before = board.flash_path.read_bytes()
    shown = perdure(capsys, "doctor", "--port", board.port)
    assert (
        heading + ": ValueError: \\x1b[2J" in shown.out and "1 more that" in shown.out
    )
    assert "Library        none" in shown.out and shown.status == 0
    on_laptop = {"journal.bin": JOURNAL} | files
    write_app(tmp_path / "perdure-state", on_laptop)
    for source in (board.port, board.flash_path, tmp_path):
        shown = perdure(capsys, "inspect", source).out
        assert heading + '\n    Traceback:\n      File "a.py", line 3\n' in shown
    assert board.flash_path.read_bytes() == before


def test_doctor_reports_a_damaged_journal(plug_in, capsys):
    damaged = journal_of(["one", "two", "three"]).replace(b"one", b"eno")
    shown = perdure(capsys, "doctor", "--port", plug_in(journal=damaged).port)
    assert_refused(shown, "the journal is damaged")


def test_doctor_without_a_board_says_what_is_installed(capsys):
    shown = perdure(capsys, "doctor")
    assert_refused(shown, "no board is attached")
    assert "writes .mpy 6.3" in shown.out and "mpremote" in shown.out
