"""`machine.RTC`, for a board that has a clock of its own."""

from . import clock

_DAYS_FROM_MARCH_0000_TO_1970 = 719_468


class RTC:
    def datetime(
        self, fields: "tuple[int, ...] | None" = None
    ) -> "tuple[int, ...] | None":
        """Year, month, day, weekday, hour, minute, second and microsecond."""
        if fields is None:
            seconds, ns = divmod(clock.time_ns(), 1_000_000_000)
            now = tuple(clock.gmtime(seconds))
            return now[:3] + now[6:7] + now[3:6] + (ns // 1000,)
        year, month, day, _, hour, minute, second, us = fields
        # Not by `mktime`, which is in the laptop's zone. These years begin in March.
        year, month = divmod(12 * year + month - 3, 12)
        days = 365 * year + year // 4 - year // 100 + year // 400
        days += (153 * month + 2) // 5 + day - 1 - _DAYS_FROM_MARCH_0000_TO_1970
        seconds = ((days * 24 + hour) * 60 + minute) * 60 + second
        clock.error_ms = seconds * 1000 + us // 1000 - clock.world_ms()
        clock.report()
        return None
