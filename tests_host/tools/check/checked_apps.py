"""Small apps, the journals that they write, and edits to them."""

import functools
import textwrap

from perdure_tools.check import Subject, check_update
from perdure_tools.check.child.protocol import Job
from perdure_tools.check.run import run_app
from perdure_tools.check.version import Version
from perdure_tools.journal.image import Image

BLANK = b"\xff" * 65_536
MQTT = b'{"mqtt": {"broker": "mqtt://127.0.0.1:1"}}'
NO_OLD_CODE = (
    "the old code is not known, so no state was compared, and no rollback tried"
)

METER = """\
import perdure
from perdure import codec
from perdure.persistence import Outbox, PersistentActor, follow

class Reading:
    def __init__(self, litres):
        self.litres = litres

codec.register(Reading, "reading")

class Meter(PersistentActor):
    persistence_id = "meter"
    snapshot_fields = ("litres",)
    litres = 0

    def receive_command(self, litres):
        self.persist(Reading(litres), self.receive_recover)

    def receive_recover(self, event):
        self.litres += event.litres

system = perdure.boot(journal_kib=64)
meter = system.spawn(Meter)
# more
system.run_forever()
"""


def edited(source, *pairs):
    """`pairs` are each a text that must be there, and what replaces it."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def with_more(source, more):
    return edited(source, "# more", textwrap.dedent(more).strip() + "\n# more")


def files_of(source, settings=None):
    files = {"main.py": source.encode()} if isinstance(source, str) else dict(source)
    if settings and b'"cluster"' in settings:
        files["perdure.secrets.json"] = b'{"cluster": {"key": "%b"}}' % (b"3f9a" * 8)
    return files | ({"perdure.json": settings} if settings else {})


def written_by(source, settings=None, journal=BLANK, chip_id="00" * 8):
    """The journal, once that app has run on it for some simulated time."""
    version = Version(files_of(source, settings))
    job = Job({}, [], {}, [], [], version.uses_asyncio(), chip_id, None, 1 << 41, 9)
    run = run_app(version, journal, job)
    assert run.problems == [], run.problems
    return run.journal


@functools.cache
def meter_journal(events):
    """Each event is 2 litres. A snapshot follows the hundredth."""
    return written_by(with_more(METER, f"for _ in range({events}): meter.tell(2)"))


def check(new, old, journal, settings=None, **board):
    old_files = old and files_of(old, settings)
    subject = Subject("north", Image("north", journal), old_files, **board)
    return check_update(files_of(new, settings), subject)


def said(findings):
    """The first line of each item, by the lists that have any."""
    lists = "failures", "differences", "irreversible", "notes"
    return {
        name: [item.split("\n")[0] for item in getattr(findings, name)]
        for name in lists
        if getattr(findings, name)
    }
