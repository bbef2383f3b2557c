"""The web page: the valve's state, its history, and forms."""

import asyncio
import sys

from garden import MAX_MINUTES, Garden
from microdot import Request, redirect
from perdure import Actor, ActorSystem
from perdure.device import WifiConnected, current_settings, local_zone
from server import Server, is_admitted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

ENTRIES_SHOWN = 10
HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Cache-Control": "no-store",
    # No scripts, and no other site may show the buttons in a frame.
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
}
# Sent a paragraph at a time, since the heap may have no gap for all of it.
HTML = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<title>Garden</title>
<h1>The valve is {state}</h1>

<p role="alert"><strong>{mistake}</strong></p>

<form method="post" action="/water">
<button>Water now</button> <button formaction="/stop">Stop</button> <a href="/">Refresh</a>
</form>
<h2>Schedule</h2>
<p>Next: {next}</p>

<form method="post" action="/times"><p>
<label>Daily at <input name="times" value="{times}" placeholder="never"></label>
<button>Save</button> such as 6:00, 19:30
</form>

<form method="post" action="/minutes"><p>
<label>Minutes <input name="minutes" value="{minutes}" type="number" min="1" max="{most}"></label>
<button>Save</button>
</form>

<h2>History</h2>
<pre>{history}</pre>
"""


def start(system: ActorSystem, garden: Garden) -> None:
    """The watering goes on if the page cannot be served."""
    settings = current_settings()
    password, port = settings.secrets.get("page_password"), settings.app["port"]
    if not isinstance(password, str) or not 12 <= len(password.encode()) <= 100:
        print(
            'no page: "app" in perdure.secrets.json needs a "page_password",',
            "as text of 12 to 100 bytes",
        )
        return
    # A virtual board shares the laptop's network, and keeps its page off it.
    host = "127.0.0.1" if sys.platform == "virtual" else "0.0.0.0"
    asyncio.create_task(_server(garden, password).start_server(host, port))
    system.event_stream.subscribe(system.spawn(_Announcer), WifiConnected)


class _Announcer(Actor):
    def receive(self, wifi: "Any") -> None:
        port = current_settings().app["port"]
        print("the page is at http://%s:%d" % (wifi.address, port))


def _server(garden: Garden, password: str) -> Server:
    # Every handler is async: on CPython microdot would give any other a thread.
    server = Server(password)

    @server.get("/")
    async def show(request: Request) -> "Any":
        return _render(garden), HEADERS

    @server.post("/water")
    async def water(request: Request) -> "Any":
        garden.water("page")
        return redirect("/", 303)

    @server.post("/stop")
    async def stop(request: Request) -> "Any":
        garden.stop("page")
        return redirect("/", 303)

    @server.post("/times")
    async def times(request: Request) -> "Any":
        try:
            garden.schedule.change(at=_field(request, "times") or [])
        except ValueError as mistake:
            return _render(garden, mistake), 400, HEADERS
        return redirect("/", 303)

    @server.post("/minutes")
    async def minutes(request: Request) -> "Any":
        try:
            text = _field(request, "minutes")
            if not text.isdigit():
                raise ValueError("minutes must be a whole number, such as 10")
            garden.set_minutes(int(text))
        except ValueError as mistake:
            return _render(garden, mistake), 400, HEADERS
        return redirect("/", 303)

    @server.errorhandler(Exception)
    async def failed(request: Request, error: Exception) -> "Any":
        if not is_admitted(request):  # Or a stranger could stop a watering.
            return "The request could not be checked.", 500
        garden.stop("error")
        return "The valve was shut after an error. See the board's log.", 500

    return server


def _field(request: Request, name: str) -> str:
    try:
        text = request.form.get(name) if request.form else None
    except ValueError:
        raise ValueError("the form is not URL-encoded UTF-8")
    if not isinstance(text, str):
        raise ValueError("the form has no " + name)
    return text.strip()


def _render(garden: Garden, mistake: "ValueError | None" = None) -> "Iterator[str]":
    left_ms, times = garden.off.remaining_ms or 0, garden.schedule.at
    is_open = "open for %d min more" % ((left_ms + 59_999) // 60_000)
    no_next = "waiting for the clock to be set" if times else "never"
    fields = {
        "state": is_open if garden.valve.value() else "shut",
        # A long one quotes the input first, and ends with the cause.
        "mistake": "Not saved: " + str(mistake)[-100:] if mistake else "",
        "next": garden.schedule.next_time or no_next,
        "times": ", ".join(times),
        "minutes": garden.config["minutes"],
        "most": MAX_MINUTES,
        "history": "\n".join(reversed(_history(garden))),
    }
    texts = {name: _escaped(str(value)) for name, value in fields.items()}
    return (paragraph.format(**texts) for paragraph in HTML.split("\n\n"))


def _history(garden: Garden) -> "list[str]":
    latest, zone, lines = garden.history.latest(), local_zone(), []
    after = max(latest.sequence_nr - ENTRIES_SHOWN, 0) if latest else 0
    for entry in garden.history.entries(after):
        when = zone.local_time(entry.time_ms) if entry.time_ms else "time unknown"
        what = entry.value
        length = ", %d min" % what["minutes"] if "minutes" in what else ""
        lines.append("%s  %s by %s%s" % (when, what["event"], what["by"], length))
    return lines


def _escaped(text: str) -> str:
    for character in "&<>\"'":
        text = text.replace(character, "&#%d;" % ord(character))
    return text
