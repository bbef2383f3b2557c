"""The time in the zone that the settings give."""

from perdure.device.clock import timestamp_ms
from perdure.device.startup import current_settings
from perdure.device.zones import LocalTime, TimeZone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem

# The last zone that was asked for, after the text that it was made from.
_latest: "tuple[str, TimeZone] | None" = None


def local_zone() -> TimeZone:
    """The settings' "time_zone", or else UTC."""
    global _latest
    text = current_settings().time_zone or "UTC0"
    if not _latest or _latest[0] != text:
        _latest = text, TimeZone(text)
    return _latest[1]


def local_time(system: "ActorSystem") -> "LocalTime | None":
    """The date and time in that zone, or None if the clock was never set."""
    time_ms = timestamp_ms(system)
    return None if time_ms is None else local_zone().local_time(time_ms)
