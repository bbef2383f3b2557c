"""Draws series with matplotlib, which only `perdure plot` needs: a panel for each."""

import math
import warnings
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Any

import matplotlib
from dateutil.tz import tzlocal
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from perdure_tools.errors import CommandError
from perdure_tools.journal.series import Series
from perdure_tools.journal.times import EPOCH
from perdure_tools.terminal import complain, printable

_DAY_MS = 86_400_000
# With up to this many points, each gets a dot.
_FEW_POINTS = 150
_STYLE: Any = {
    # A name such as "$clock" or "cost in $" is text.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",
    # A meter's total is to be read off the axis.
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 12),
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "grid.alpha": 0.3,
    "agg.path.chunksize": 10_000,
    "savefig.dpi": 150,
}


@dataclass(frozen=True)
class Chart:
    title: str
    panels: dict[str, Series]
    by_time: bool
    # Whether a value holds until its next entry, as a counter's does.
    holds: bool
    # None for this machine's.
    zone: tzinfo | None
    # What the picture lacks.
    notes: list[str]

    def save(self, path: Path) -> None:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as met:
            warnings.simplefilter("always", UserWarning)
            figure = Figure()
            self.draw(figure)
            figure.savefig(path)
        # An SVG file leaves the letters to its viewer.
        if path.suffix.lower() != ".svg" and any(
            "Glyph" in str(x.message) for x in met
        ):
            complain("the font lacks some of the letters; an .svg file has them all")

    def show(self) -> None:
        """Returns when the window is closed."""
        from matplotlib import pyplot

        with matplotlib.rc_context(_STYLE):
            self.draw(pyplot.figure(_label(self.title)))
            pyplot.show()

    def draw(self, figure: Figure) -> None:
        figure.set_size_inches(10, 3 + 1.5 * len(self.panels))
        figure.set_layout_engine("constrained")
        figure.suptitle(_label(self.title), fontweight="bold")
        column = figure.subplots(len(self.panels), sharex=True, squeeze=False)[:, 0]
        for at, (name, series) in enumerate(self.panels.items()):
            if name != "value" or len(self.panels) > 1:
                column[at].set_title(_label(name))
            self._draw_series(column[at], series, f"C{at}")
        if self.by_time:
            self._draw_time_axis(column[-1])
        else:
            column[-1].xaxis.set_major_locator(_whole_numbers())
            column[-1].set_xlabel("entry")
        if self.notes:
            figure.supxlabel("; ".join(self.notes), fontsize="small", color="firebrick")

    def _draw_series(self, axes: Axes, series: Series, colour: str) -> None:
        # Text beside numbers is sampled with them. Alone, it is taken for a state.
        holds = self.holds or all(each.has_levels for each in self.panels.values())
        points = list(series.points(self.by_time, holds))
        xs, ys = [x for x, _ in points], [y for _, y in points]
        if self.by_time:
            epoch = float(dates.date2num(EPOCH))
            xs = [epoch + x / _DAY_MS for x in xs]
        is_break = [True, *map(math.isnan, ys), True]
        # A point between two breaks has no line to show it.
        dots = [
            len(ys) <= _FEW_POINTS or (is_break[at] and is_break[at + 2])
            for at in range(len(ys))
        ]
        style = "steps-post" if holds or series.has_levels else "default"
        axes.plot(xs, ys, color=colour, linewidth=1.2, drawstyle=style)
        dotted = [(x, y) for x, y, has_dot in zip(xs, ys, dots) if has_dot]
        axes.plot(*zip(*dotted), color=colour, linestyle="", marker=".", markersize=5)
        if series.has_levels:
            labels = [_label(level, 24) for level in series.levels]
            axes.set_yticks(range(len(labels)), labels)
            axes.set_ylim(-0.3, len(labels) - 0.7)
        elif all(math.isnan(y) or y.is_integer() for y in ys):
            axes.yaxis.set_major_locator(_whole_numbers())

    def _draw_time_axis(self, axes: Axes) -> None:
        zone = self.zone or tzlocal()
        times_ms = [t for x in self.panels.values() for t in x.times_ms if t > 0]
        if times_ms and max(times_ms) - min(times_ms) < 1000:
            # Left alone, the axis would span years, or microseconds.
            middle = float(dates.date2num(EPOCH)) + min(times_ms) / _DAY_MS
            axes.set_xlim(middle - 5000 / _DAY_MS, middle + 5000 / _DAY_MS)
        locator = dates.AutoDateLocator(zone)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
        axes.set_xlabel(f"time ({self.zone or 'local'})")


def require_window() -> None:
    from matplotlib import pyplot

    figure = pyplot.figure()
    has_window = figure.canvas.required_interactive_framework
    pyplot.close(figure)
    if not has_window:
        raise CommandError(
            "no window can be opened: there is no display, or no Tk or Qt for Python. "
            "Draw to a file with --output chart.png."
        )


def _whole_numbers() -> ticker.Locator:
    return ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def _label(text: str, longest: int = 80) -> str:
    text = printable(text)
    return text if len(text) <= longest else text[: longest - 3] + "..."
