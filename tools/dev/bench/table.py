"""The results as a Markdown table."""

from dev.bench.row import LARGER, MOST_GROWTH, Finding, Result, Spread, Versus

_HEAD = "Work", "Where", "Measure", "Result", "Target", "Holds"


def number(value: float) -> str:
    """Three significant digits, or a whole number from 100 up."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(value: Spread, unit: str) -> str:
    text = f"{number(value.middle)}{unit}"
    if value.least == value.most:
        return text
    return f"{text} ({number(value.least)} to {number(value.most)})"


def _verdict(holds: bool) -> str:
    return "yes" if holds else "**no**"


def _cells(finding: Finding) -> list[str]:
    check = finding.check
    if isinstance(check, Versus):
        measure, unit, sign = f"speed against {check.peer}", "×", "≥"
    else:
        measure, unit, sign = check.figure, f" {check.unit}", "≤"
    cells = [measure, _spread(finding.value, unit)]
    if finding.target is None:
        return [*cells, "", ""]
    return [*cells, f"{sign} {number(finding.target)}", _verdict(finding.holds)]


def table(results: list[Result]) -> str:
    lines = [list(_HEAD), ["---"] * len(_HEAD)]
    for result in results:
        rows = [_cells(finding) for finding in result.findings]
        if result.growth:
            measure = f"cost of an item at {LARGER} times the size"
            growth = _spread(result.growth, "×")
            rows.append([measure, growth, f"≤ {MOST_GROWTH}", _verdict(result.scales)])
        lines.append([result.work, result.where, *rows[0]])
        lines += [["", "", *cells] for cells in rows[1:]]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
