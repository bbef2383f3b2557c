"""`perdure export`: its columns, times, ranges, and what it says of losses."""

import argparse
import json
import os
import random
import struct
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from perdure import codec
from perdure_tools.errors import CommandError
from perdure_tools.journal.periods import Period, read_period, time_zone
from perdure_tools.link import ports
from support.journal_samples import Reading, filesystem, perdure, sample
from support.value_samples import (
    HOUR_MS,
    MORNING_MS,
    Board,
    export,
    logged,
    rows_of,
    spoil,
)

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ports, "comports", list)  # Never a developer's own board.


def cells(capsys, *values):
    """The table of a log of these values, without its fixed columns."""
    done = export(capsys, logged(*values))
    assert (done.status, done.err) == (0, "")
    return [row[2:] for row in rows_of(done.out)]


def numbers(done):
    return [int(row[0]) for row in rows_of(done.out)[1:]]


def ms_of(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000) if text else None


def test_a_counter_a_dict_and_a_log_each_become_a_table(capsys):
    board = Board(time_ms=MORNING_MS)
    board.store.counter("litres").add(3)
    board.store.dict("config", {"hour": 6})["minutes"] = 5
    board.toolbox.advance(1500)
    board.store.counter("litres").add(-5)
    board.log("soil", [{"moisture": 512}]).save()
    assert export(capsys, "j", "--id", "litres").out == (
        "sequence_nr,time,value\r\n"
        "1,2027-01-15T08:00:00.000+00:00,3\r\n"
        "2,2027-01-15T08:00:01.500+00:00,-2\r\n"
    )
    assert rows_of(export(capsys, "j", "--id", "config").out) == [
        ["sequence_nr", "time", "minutes"],
        ["1", "2027-01-15T08:00:00.000+00:00", "5"],
    ]
    done = export(capsys, "j", "--id", "soil", "--format=jsonl", "--zone=asia/kolkata")
    assert json.loads(done.out) == {
        "sequence_nr": 1,
        "time": "2027-01-15T13:30:01.500+05:30",
        "value": {"moisture": 512},
    }


def test_an_actors_events_come_from_a_flash_dump_without_the_apps_classes(capsys):
    Path("dump").write_bytes(filesystem(256, sample()))
    done = export(capsys, "dump", "--id", "valve")
    assert rows_of(done.out) == [
        ["sequence_nr", "time", "value", "class", "litres"],
        ["1", "", "open", "", ""],
        ["5", "", "", "Reading", "7"],
    ]
    assert done.status == 0 and "gap at numbers 2 to 4" in done.err
    done = export(capsys, "dump", "--id", "meter")
    assert numbers(done) == list(range(11, 61))
    assert done.err == "perdure: the history up to number 10 has been deleted\n"


def test_nested_and_late_fields_each_get_a_column(capsys):
    codec.register(Reading)
    try:
        table = cells(
            capsys,
            {"gps": {"lat": -1.5}, "xy": [1, 2]},
            (7, True),
            {"last": Reading(4), "none": [], "wave": list(range(17))},
        )
    finally:
        codec.unregister(Reading)
    assert table == [
        "gps.lat xy.0 xy.1 value.0 value.1 last.class last.litres none wave".split(),
        ["-1.5", "1", "2", "", "", "", "", "", ""],
        ["", "", "", "7", "true", "", "", "", ""],
        ["", "", "", "", "", "Reading", "4", "[]", str(list(range(17)))],
    ]


def test_fields_with_one_name_stay_apart(capsys):
    clashing = {"time": 1, "value": 2, "a.b": 3, "a": {"b": 4}, 1: 5, "1": 6, "": 7}
    assert cells(capsys, clashing, 8) == [
        ["value.time", "value (2)", "a.b", "a.b (2)", "1", "1 (2)", "value.", "value"],
        ["1", "2", "3", "4", "5", "6", "7", ""],
        ["", "", "", "", "", "", "", "8"],
    ]


def test_each_type_has_its_form_in_a_cell(capsys):
    (single,) = struct.unpack("f", struct.pack("f", -21.3))
    forms = [
        (None, ""),
        (b"\x1e\x10", "0x1e10"),
        (-(10**30), "-1" + "0" * 30),
        (-(1 << 16_000), "'-0x1" + "0" * 4000),
        (single, "-21.3"),
        (1234567.125, "1234567.125"),
        (0.1 + 0.2, "0.30000000000000004"),
        (-1e300, "-1e+300"),
        (float("nan"), "NaN"),
        (float("-inf"), "'-Infinity"),
        ('a,"b"\r\nc', 'a,"b"\r\nc'),
    ]
    table = cells(capsys, *(value for value, _ in forms))
    assert table[1:] == [[text] for _, text in forms]


def test_json_lines_are_strict_json_whatever_was_stored(capsys):
    done = export(capsys, logged([float("nan"), b"\0", "=\x1b"]), "--format", "jsonl")
    value = json.loads(done.out, parse_constant=pytest.fail)["value"]
    assert value == [{"$float": "nan"}, {"$bytes": "00"}, "=\x1b"]


def test_no_text_or_header_can_begin_a_formula(capsys):
    forms = {
        text: "'" + text for text in ("=1+1", "+1", "-5", "@A1", " =1", "＝1", "'a")
    }
    forms |= {"\t=1": "'\t'=1", "a;=1": "a;'=1", 'a\n"=1': "a\n'\"=1", "a=b-c": "a=b-c"}
    header, row = cells(capsys, {text: text for text in forms})
    assert header == row == list(forms.values())


def test_a_terminal_gets_no_control_characters(capsys, monkeypatch):
    logged("\x1b[2J")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert rows_of(export(capsys, "j").out)[1][2] == "\\x1b[2J"


def test_too_many_fields_are_refused_as_csv_and_leave_no_file(capsys):
    logged(dict.fromkeys(range(600)), dict.fromkeys(range(600, 1001)))
    done = export(capsys, "j", "-o", "wide.csv")
    assert done.status == 1 and "over 1,000 different fields" in done.err
    assert export(capsys, "j", "-o", "wide.jsonl").status == 0
    assert sorted(os.listdir()) == ["j", "wide.jsonl"]


def test_a_file_is_marked_for_excel_only_if_it_must_be_and_is_never_replaced(capsys):
    done = export(capsys, logged("dry"), "-o", "a.CSV")
    assert done.out == "Wrote 1 entry of 'soil' to a.CSV\n"
    export(capsys, logged("21 °C"), "-o", "b.csv")
    assert Path("b.csv").read_bytes().startswith(b"\xef\xbb\xbfsequence_nr,")
    assert "exists already" in export(capsys, "j", "-o", "a.CSV").err
    assert Path("a.CSV").read_bytes().startswith(b"sequence_nr,")
    assert "neither .csv nor .jsonl" in export(capsys, "j", "-o", "a.xlsx").err


@pytest.mark.parametrize("seed", range(3))
def test_times_are_those_that_the_board_gives_through_reboots_and_eviction(
    capsys, seed
):
    dice, board = random.Random(seed), Board()
    for boot in range(40):
        board.reboot()
        board.log("soil", ["." * 150] * dice.randrange(12), dice.randrange(9999))
        if dice.random() < 0.6:
            board.set_clock(MORNING_MS + boot * HOUR_MS)
            board.log("soil", ["." * 150] * dice.randrange(9))
    done = export(capsys, board.save())
    exported = [(int(n), ms_of(t), value) for n, t, value in rows_of(done.out)[1:]]
    assert exported == board.entries("soil") and exported[0][0] > 1
    undated = sum(time_ms is None for _, time_ms, _ in exported)
    assert done.status == 0 and f"'soil' has {undated} undated entries" in done.err


def test_a_range_holds_whole_days_of_the_zone_and_counts_the_undated(capsys):
    board = Board().log("soil", [0, 0])
    board.reboot(MORNING_MS)
    board.log("soil", range(48), HOUR_MS).save()
    days = "--since", "2027-01-16", "--until", "2027-01-16"
    done = export(capsys, "j", *days)
    assert numbers(done) == list(range(19, 43)) and done.status == 0
    assert "left out 2 undated entries" in done.err
    assert numbers(export(capsys, "j", *days, "--zone", "Europe/Berlin"))[0] == 18
    assert numbers(export(capsys, "j", "--until", "2027-01-15 10:00")) == [3, 4]


def test_the_default_zone_is_the_machines():
    command = [sys.executable, "-m", "perdure_tools", "export", logged(1, 2)]
    command += ["--since", "2027-01-15 03:00:01"]
    zone = {"TZ": "EST5"}
    done = subprocess.run(command, capture_output=True, env=os.environ | zone)
    assert done.stdout.splitlines()[1:] == [b"2,2027-01-15T03:00:01.000-05:00,2"]


NOW = datetime(2027, 3, 28, 22, 30, tzinfo=UTC)
SPANS = {
    "2027-01-05T00:00+01 2027-01-06T00:00+01": [
        *("2027-01-05", " 2027-1-5\r", "2027/01/05", "2027.01.05", "20270105"),
        *("2027\u201301\u201305", "２０２７-０１-０５"),
    ],
    "2027-01-05T06:30+01": [
        *("2027-01-05 6:30", "2027-01-05t06:30:00", "2027-01-05,\xa006:30"),
        *("2027-01-05T05:30Z", "2027-01-05 05:30 utc", "2027-01-05 07:30 +0200"),
        *("20270105T0630", "2027-01-05T06:30:00.000+01:00"),
    ],
    "2026-12-01T00:00+01 2027-01-01T00:00+01": ["2026-12"],
    "2027-03-28T00:00+01 2027-03-29T00:00+02": ["2027-03-28", "Yesterday"],
    "2027-03-29T00:00+02 2027-03-30T00:00+02": ["today"],
    "2027-03-21T22:30Z": ["7d", "168 hours", "1w"],
}


@pytest.mark.parametrize("span", SPANS)
def test_a_date_means_the_same_however_it_is_typed(span):
    ends = [ms_of(each) for each in span.split()]
    for typed in SPANS[span]:
        assert read_period(typed, None, BERLIN, NOW) == Period(ends[0], None), typed
        assert read_period(None, typed, BERLIN, NOW) == Period(None, ends[-1]), typed


def test_a_date_that_is_unclear_or_impossible_is_refused_with_the_reason():
    for reason, forms in {
        "either way round": ["01/02/2027", "1.2.27"],
        "no such date": ["2027-02-30", "2027-01-05 6.30", "2027-01-05 6:30 PM"],
        "expected 2027-01-31": ["", "1800000000", "5 Jan 2027", "9999-12-31", "3m"],
    }.items():
        for typed in forms:
            with pytest.raises(CommandError, match=f"^--until '.*{reason}"):
                read_period(None, typed, BERLIN)
    with pytest.raises(CommandError, match="is not before"):
        read_period("2027-01-06", "2027-01-05", BERLIN)
    with pytest.raises(argparse.ArgumentTypeError, match="mean America/New_York"):
        time_zone("new york")


def test_an_id_is_found_as_typed_or_the_error_offers_those_there_are(capsys):
    Board().log("K\u00fcche", [1]).log("soil", [1, 2]).save()
    assert numbers(export(capsys, "j", "--id", "Ku\u0308che ")) == [1]
    for arguments, reason in (
        (["j", "--id", "SOIL"], "has no id 'SOIL'; did you mean 'soil'?"),
        (["j", "--id", "x"], "it has '$clock', 'Küche', 'soil'"),
        (["j"], "has 'Küche', 'soil'. Choose one with --id."),
        (["soil"], "put --id before it"),
    ):
        done = export(capsys, *arguments)
        assert (done.status, done.out) == (1, "") and reason in done.err


def test_damage_is_named_the_rest_is_written_and_a_repair_leaves_a_gap(capsys):
    board = Board(time_ms=MORNING_MS).log("soil", ["a", "doomed", "c"])
    spoil(board.log("other", [1]).save(), b"doomed")
    done = export(capsys, "j", "--id", "soil")
    assert (done.status, numbers(done)) == (1, [1, 3])
    assert "event 2 of 'soil' cannot be read" in done.err and "gap" not in done.err
    assert export(capsys, "j", "--id", "other").status == 0
    perdure(capsys, "repair", "j", "new")
    after = export(capsys, "new", "--id", "soil")
    assert (after.status, after.out) == (0, done.out)
    assert "gap at number 2:" in after.err


def test_a_damaged_anchor_leaves_times_empty_and_is_reported(capsys):
    board = Board().log("soil", [1])
    board.set_clock(MORNING_MS + 1000)
    spoil(board.log("soil", [2]).save(), codec.encode(MORNING_MS))
    done = export(capsys, "j")
    assert [ms_of(row[1]) for row in rows_of(done.out)[1:]] == [None, MORNING_MS + 1000]
    assert done.status == 1 and "event 2 of '$clock' cannot be read" in done.err


def test_ten_times_as_many_entries_take_no_more_memory(capsys):
    def peak(count):
        board = Board(blocks=48).log("soil", [{"moisture": 512}] * count)
        board.set_clock(MORNING_MS)
        board.save()
        tracemalloc.start()
        try:
            assert export(capsys, "j", "-o", f"{count}.csv").status == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # This one loads modules.
    # Holding an entry would take over 100 bytes.
    assert peak(3000) - peak(300) < 2700 * 20
    assert len(Path("3000.csv").read_text().splitlines()) == 3001
