"""`perdure plot`: what is drawn, where lines break, and what it says of the rest."""

import itertools
import math
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib import dates, pyplot
from matplotlib.figure import Figure

from perdure_tools.journal import chart
from support.journal_samples import perdure, sample
from support.value_samples import HOUR_MS, MORNING_MS, Board, logged, spoil


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")  # Never a window on a developer's screen.


@pytest.fixture
def plot(capsys, monkeypatch):
    """Gives the outcome, and the panels of the figure that would have been saved."""
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: saved.append(figure))

    def plot(*arguments):
        done = perdure(capsys, "plot", *arguments, "-o", "chart.png")
        return done, saved.pop().axes if saved else []

    return plot


def stretches(panel):
    """The values along each unbroken part of the line."""
    parts = itertools.groupby(panel.lines[0].get_ydata(), math.isnan)
    return [list(part) for is_break, part in parts if not is_break]


def texts_in(path):
    return [x.text for x in ElementTree.parse(path).iterfind(".//{*}text")]


def test_a_counter_is_drawn_as_steps_through_its_pauses(plot):
    board = Board(time_ms=MORNING_MS)
    for pause_ms in 1000, 1000, 1000, 1000, HOUR_MS, 0:
        board.store.counter("litres").add(2)
        board.toolbox.advance(pause_ms)
    done, (panel,) = plot(board.save())
    assert (done.out, done.err) == ("Drew 6 entries of 'litres' to chart.png\n", "")
    assert stretches(panel) == [[2, 4, 6, 8, 10, 12]]
    assert panel.lines[0].get_drawstyle() == "steps-post"
    assert dates.num2date(panel.lines[0].get_xdata()[1]).timestamp() == 1_800_000_000


def test_a_logs_line_breaks_at_a_pause_a_failed_reading_and_a_step_back(plot):
    board = Board(time_ms=MORNING_MS).log("soil", [1, 2])
    board.toolbox.advance(HOUR_MS)
    board.log("soil", [3, 4, None, 5, float("inf"), 10**400, 6, 7])
    board.set_clock(MORNING_MS)
    _, (panel,) = plot(board.log("soil", [8, 9]).save())
    assert stretches(panel) == [[1, 2], [3, 4], [5], [6, 7], [8, 9]]


def test_each_field_gets_a_panel_and_can_be_chosen(plot):
    logged({"on": True, "a": {"b": 1}, "raw": b""}, {"on": False, "c": 2.5})
    _, panels = plot("j")
    drawn = [(panel.get_title("left"), stretches(panel)) for panel in panels]
    assert drawn == [("a.b", [[1]]), ("c", [[2.5]]), ("on", [[1, 0]])]
    assert [stretches(panel) for panel in plot("j", "--field", "c")[1]] == [[[2.5]]]
    assert "those that can are 'on', 'a.b', 'c'" in plot("j", "--field", "raw")[0].err
    done, panels = plot(logged(list(range(9))))
    assert len(panels) == 8 and "no room for 'value.8'" in done.err


def test_undated_entries_are_counted_in_the_picture_or_drawn_by_number(plot):
    board = Board().log("soil", [1])
    assert plot(board.save())[1][0].get_xlabel() == "entry"
    board.reboot(MORNING_MS)
    _, (panel,) = plot(board.log("soil", [2, 3]).save(), "--zone", "UTC")
    assert (stretches(panel), panel.get_xlabel()) == ([[2, 3]], "time (UTC)")
    assert panel.figure.get_supxlabel() == "1 undated entry not shown"
    assert stretches(plot("j", "--by-number")[1][0]) == [[1, 2, 3]]


def test_damage_breaks_the_line_and_is_stated_in_the_picture(plot):
    done, (panel,) = plot(spoil(logged(1, 2, "doomed", 4), b"doomed"))
    assert done.status == 1 and "event 3 of 'soil' cannot be read" in done.err
    assert stretches(panel) == [[1, 2], [4]]
    assert "damaged" in panel.figure.get_supxlabel()


def test_a_history_with_nothing_to_draw_says_why(plot):
    Path("actors").write_bytes(sample())
    assert "'meter' has no numbers" in plot("actors", "--id", "meter")[0].err
    done, panels = plot(logged(1), "--until", "2026-01-01")
    assert (done.status, panels) == (1, []) and "no entries in that range" in done.err


def test_files_have_the_users_text_as_text_and_times_in_the_zone(capsys):
    entries = [{"$\\bad{$ <b>\x1b": "$x^2$", "水": 1}] * 4
    Board(time_ms=MORNING_MS).log("cost $ or $", entries, HOUR_MS).save()
    done = perdure(capsys, "plot", "j", "-o", "a.svg", "--zone", "Asia/Tokyo")
    assert (done.status, done.err) == (0, "")
    shown = {"cost $ or $ (log)", "$\\bad{$ <b>\\x1b", "$x^2$", "水", "17:00", "20:00"}
    assert shown <= set(texts_in("a.svg"))
    assert "the font lacks" in perdure(capsys, "plot", "j", "-o", "a.PNG").err
    assert Path("a.PNG").read_bytes().startswith(b"\x89PNG")


def test_without_a_file_the_chart_goes_to_a_window_if_there_can_be_one(
    capsys, monkeypatch
):
    assert "no window can be opened" in perdure(capsys, "plot", logged(1, 2)).err
    shown = []
    monkeypatch.setattr(chart, "require_window", lambda: None)
    monkeypatch.setattr(pyplot, "show", lambda: shown.extend(pyplot.gcf().axes))
    assert perdure(capsys, "plot", "j").status == 0
    assert [stretches(panel) for panel in shown] == [[[1, 2]]]
    pyplot.close()


def test_without_matplotlib_the_error_names_the_extra(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, chart.__name__)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    done = perdure(capsys, "plot", logged(1), "-o", "a.png")
    assert done.status == 1 and 'pip install "perdure[plot]"' in done.err
