"""Shows the crash log that a board, or a laptop app, keeps beside its journal."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from perdure.device.crashes import parse

# Five times what the library writes.
MAX_LOG_BYTES = 1 << 16


def crash_lines(log: bytes, tracebacks: bool = True) -> Iterator[str]:
    """Oldest first. Without `tracebacks`, each crash is one line that ends in its error."""
    crashes, not_understood = parse(log)
    for crash in crashes:
        lines = crash["traceback"].splitlines()
        if tracebacks:
            yield _heading(crash)
            yield from ("  " + line for line in lines)
        else:
            yield ": ".join([_heading(crash), *lines[-1:]])
    if not_understood:
        yield f"({not_understood} more that this release cannot read)"


def moment(milliseconds: int | None) -> str:
    """A time since 1970, in UTC; or nothing if it is none."""
    try:
        found = datetime.fromtimestamp((milliseconds or 0) // 1000, UTC)
    except (OverflowError, OSError, ValueError):
        return ""
    return f"{found:%Y-%m-%d %H:%M:%S}" if milliseconds else ""


def _heading(crash: dict[str, Any]) -> str:
    details = [f"at least {crash['count']:,} times"] * (crash["count"] > 1)
    if when := moment(crash["time_ms"]):
        details.append(f"{when} UTC")
    if crash["uptime_ms"] is not None:
        details.append(f"{crash['uptime_ms'] // 1000:,} s after boot")
    return str(crash["what"]) + (f" ({', '.join(details)})" if details else "")
