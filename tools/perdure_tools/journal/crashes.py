"""Shows the crash log that a board, or a laptop app, keeps beside its journal."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from perdure.device.crashes import parse
from perdure_tools.deploy.maps import ReadFile, decoder_for, no_files
from perdure_tools.packing.decoding import PACKING

# Five times what the library writes.
MAX_LOG_BYTES = 1 << 16
# A deploy that replaces the library leaves here what the old map said of each crash.
DECODED_FILE = "perdure-crashes-decoded.json"
_VERSION = 1
_TEXTS = "what", "traceback"


def decoded_log(log: bytes, read_file: ReadFile = no_files) -> bytes:
    """The same log, with the real files, names and texts of a packed library."""
    known, decoder = _read_decoded(read_file), decoder_for(read_file)
    lines = []
    for line in log.split(b"\n"):
        for crash in parse(line)[0]:
            texts = {
                key: known.get(crash[key]) or decoder.decode(crash[key])
                for key in _TEXTS
            }
            line = json.dumps(crash | texts).encode()
        lines.append(line)
    return b"\n".join(lines)


def decoded_texts(log: bytes, read_file: ReadFile) -> bytes:
    """What DECODED_FILE must hold for this log to need no map. Empty if it needs none."""
    known, found = _read_decoded(read_file), {}
    for text in (crash[key] for crash in parse(log)[0] for key in _TEXTS):
        if re.search(PACKING, text):
            decoder = decoder_for(read_file)
            decoded = known.get(text) or decoder.decode(text)
            if not decoder.missing:
                found[text] = decoded
    return json.dumps({"version": _VERSION, "texts": found}).encode() if found else b""


def _read_decoded(read_file: ReadFile) -> dict[str, str]:
    try:
        fields = json.loads(read_file(DECODED_FILE, 4 * MAX_LOG_BYTES))
        texts = fields["texts"] if fields["version"] == _VERSION else {}
        return {text: str(decoded) for text, decoded in texts.items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return {}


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
