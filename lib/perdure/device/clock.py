"""The time of day, or None where the clock was never set."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem
    from perdure.store.store import Store
    from perdure.toolbox import Toolbox

# The start of 2025. A clock that reads less was never set.
EARLIEST_MS = 1_735_689_600_000
# Where a clock carries an era, it begins here; see eras.py.
START_OF_2005_MS = 1_104_537_600_000
_FIVE_YEARS_MS = 157_680_000_000
_START_OF_2021_MS = 1_609_459_200_000
_DAY_MS = 86_400_000


def timestamp_ms(system: "ActorSystem | Store") -> "int | None":
    """Milliseconds since 1970 on every port, or None if the clock was never set."""
    return date_ms(system.toolbox)


def date_ms(toolbox: "Toolbox") -> "int | None":
    now_ms = toolbox.wall_time_ms() + toolbox.clock_lag_ms
    # A Pico's clock starts in 2021, and passes 2025 if the board stays up for long.
    started_ms = now_ms - toolbox.now_ms()
    if now_ms < EARLIEST_MS or abs(started_ms - _START_OF_2021_MS) < _DAY_MS:
        return None
    return now_ms


def recall_era(toolbox: "Toolbox") -> None:
    """If the real-time clock has carried an era, note when that began."""
    era_ms = toolbox.wall_time_ms() - START_OF_2005_MS
    if 0 <= era_ms < _FIVE_YEARS_MS:
        toolbox.era_start_ms = toolbox.now_ms() - era_ms
