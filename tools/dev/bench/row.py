"""What a row of `make bench` is, and how its measurements become a verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

PERDURE = "Perdure"
LARGER = 10
# How much more an item may cost at the larger size. Caches and noise explain that much.
MOST_GROWTH = 1.15

Figures = dict[str, float]


@dataclass(frozen=True)
class Versus:
    """Perdure's speed as a multiple of a peer's. Without `at_least`, only reported."""

    peer: str
    at_least: float | None = None


@dataclass(frozen=True)
class Limit:
    """A figure that is compared with no peer. Without `at_most`, only reported."""

    figure: str
    unit: str
    at_most: float | None = None


@dataclass(frozen=True)
class Row:
    """`measure(size, with_peers)` makes one round: Perdure and each peer in turn.

    It returns the cost of one item, in any one unit, under `PERDURE` and under each
    peer's name, and the figure of each `Limit`. At the larger size `with_peers` is
    false, and only the figure named by `scales` is read.
    """

    name: str
    work: str
    where: str
    measure: Callable[[int, bool], Figures]
    size: int
    checks: tuple[Versus | Limit, ...]
    # 1 if every run gives the same figures, as emulated time does. Only such rows run
    # in parallel.
    rounds: int = 1
    # The figure that must not grow with the size, or None to skip the larger size.
    scales: str | None = PERDURE


@dataclass(frozen=True)
class Spread:
    middle: float
    least: float
    most: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(median(values), min(values), max(values))


@dataclass(frozen=True)
class Finding:
    check: Versus | Limit
    value: Spread

    @property
    def target(self) -> float | None:
        check = self.check
        return check.at_least if isinstance(check, Versus) else check.at_most

    @property
    def holds(self) -> bool:
        if self.target is None:
            return True
        if isinstance(self.check, Versus):
            return self.value.middle >= self.target
        return self.value.middle <= self.target


@dataclass(frozen=True)
class Result:
    work: str
    where: str
    findings: list[Finding]
    # The cost of an item at the larger size, over its cost at the row's own.
    growth: Spread | None

    @property
    def scales(self) -> bool:
        return self.growth is None or self.growth.middle <= MOST_GROWTH

    @property
    def holds(self) -> bool:
        return self.scales and all(finding.holds for finding in self.findings)


def judge(row: Row, rounds: list[Figures], larger: list[Figures]) -> Result:
    """Ratios are taken within a round, so that other load slows both sides alike."""

    def value(check: Versus | Limit, figures: Figures) -> float:
        if isinstance(check, Versus):
            return figures[check.peer] / figures[PERDURE]
        return figures[check.figure]

    findings = [
        Finding(check, Spread.of([value(check, figures) for figures in rounds]))
        for check in row.checks
    ]
    growth = None
    if cost := row.scales:
        growth = Spread.of([big[cost] / own[cost] for own, big in zip(rounds, larger)])
    return Result(row.work, row.where, findings, growth)
