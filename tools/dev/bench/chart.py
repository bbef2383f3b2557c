"""The README's chart: a bar for each comparison and each limit, with its target."""

import importlib
import subprocess
import sys
from pathlib import Path
from typing import Any

from dev.bench.row import LARGER, Finding, Limit, Result, Versus
from dev.bench.table import number
from dev.environment import VENV
from perdure_tools.errors import CommandError

# Large, and of no use to the tests, so it is kept apart from the other tools.
_MATPLOTLIB = "matplotlib==3.11.2"
_FOLDER = VENV / "chart" / _MATPLOTLIB.replace("==", "-")

# The background is opaque, so that the chart can be read on a dark page too.
_BACKGROUND, _TEXT, _FAINT = "#ffffff", "#1f2328", "#656d76"
_HIT, _MISS, _REPORTED = "#2f7bbf", "#d9480f", "#b4bcc6"
_WIDTH_IN, _LINE_IN, _HEAD_LINES = 8.6, 0.2, 2.6
_LEFT, _RIGHT = 0.36, 0.97

Lines = list[Result | Finding]


def install_matplotlib() -> None:
    if not _FOLDER.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", _FOLDER]
        done = subprocess.run([*map(str, pip), _MATPLOTLIB], capture_output=True)
        if done.returncode:
            raise CommandError(f"{done.stderr.decode()}pip could not get matplotlib")


def _lines(results: list[Result], kind: type) -> Lines:
    """A heading for each row, and then its findings of this kind."""
    lines: Lines = []
    for result in results:
        found = [
            finding
            for finding in result.findings
            if isinstance(finding.check, kind)
            and (kind is Versus or finding.target or not finding.holds)
        ]
        if found:
            lines += [result, *found]
    return lines


def _bar(axes: Any, y: int, finding: Finding) -> None:
    check, value, target = finding.check, finding.value, finding.target
    colour = _REPORTED if target is None else _HIT if finding.holds else _MISS
    if isinstance(check, Versus):
        label, text, start, scale = check.peer, f"{number(value.middle)}×", 1, 1.0
    else:
        label, text = check.figure, f"{number(value.middle)} {check.unit}"
        start, scale = 0, target or 1
    axes.barh(y, value.middle / scale - start, 0.66, start, color=colour)
    ends = [start, value.most / scale]
    if value.least != value.most:
        axes.plot([value.least / scale, value.most / scale], [y, y], _TEXT, lw=0.8)
    if target is not None:
        axes.plot([target / scale] * 2, [y - 0.45, y + 0.45], _TEXT, lw=1.8)
        ends.append(target / scale)
    if not finding.holds and target is not None:
        text += f", misses {number(target)}"
    beside = {"textcoords": "offset points", "va": "center", "annotation_clip": False}
    text_colour = _TEXT if finding.holds else _MISS
    axes.annotate(text, (max(ends), y), (5, 0), color=text_colour, **beside)
    axes.annotate(
        label, (0, y), (-6, 0), axes.get_yaxis_transform(), ha="right", **beside
    )


def _heading(result: Result) -> dict[str, object]:
    text, colour = f"{result.work} ({result.where})".replace("`", ""), _FAINT
    if result.growth and not result.scales:
        text += f": {number(result.growth.middle)}× the cost at {LARGER}× the size"
        colour = _MISS
    background = {"facecolor": _BACKGROUND, "edgecolor": "none", "pad": 1}
    return {"s": text, "color": colour, "weight": "bold", "bbox": background}


def _panel(axes: Any, title: str, lines: Lines) -> None:
    # x from the figure's edge, y in lines.
    margin = (0.02 - _LEFT) / (_RIGHT - _LEFT)
    place = {"transform": axes.get_yaxis_transform(), "va": "center"}
    axes.text(margin, -1.4, title, size=11, weight="bold", **place)
    for y, line in enumerate(lines):
        if isinstance(line, Result):
            axes.text(margin, y, **_heading(line), **place)
        else:
            _bar(axes, y, line)
    axes.set_ylim(len(lines) - 0.3, -0.6)
    axes.set_yticks([])
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#e6e9ed")
    axes.spines[:].set_visible(False)
    axes.tick_params(which="both", length=0, colors=_FAINT)


def draw(results: list[Result], path: Path) -> None:
    sys.path.insert(0, str(_FOLDER))
    matplotlib = importlib.import_module("matplotlib")
    matplotlib.rcParams.update(
        {"font.size": 9, "text.color": _TEXT, "svg.hashsalt": "perdure"}
    )
    speeds, limits = _lines(results, Versus), _lines(results, Limit)
    total = sum(len(lines) + _HEAD_LINES + 1 for lines in (speeds, limits) if lines) + 2
    figure = importlib.import_module("matplotlib.figure").Figure(
        (_WIDTH_IN, total * _LINE_IN), facecolor=_BACKGROUND
    )
    top = total

    def add_panel(title: str, lines: Lines) -> Any:
        nonlocal top
        top -= _HEAD_LINES + len(lines) + 1
        box = _LEFT, (top + 1) / total, _RIGHT - _LEFT, len(lines) / total
        axes = figure.add_axes(box)
        _panel(axes, title, lines)
        return axes

    if speeds:
        axes = add_panel("Perdure's speed, as a multiple of each peer's", speeds)
        axes.set_xscale("log")
        axes.set_xlim(0.1, axes.get_xlim()[1] * 2.2)
        axes.xaxis.set_major_formatter("{x:g}×")
    if limits:
        axes = add_panel("Perdure's cost, as a share of its budget", limits)
        axes.set_xlim(0, axes.get_xlim()[1] * 1.35)
        axes.xaxis.set_major_formatter("{x:.0%}")
    key = "Upright mark: the target.  Blue: met.  Orange: missed.  Grey: no target.  "
    figure.text(
        0.02, 0.7 / total, key + "Thin line: range of the rounds.", color=_FAINT
    )
    figure.savefig(path, metadata={"Date": None, "Creator": None})
