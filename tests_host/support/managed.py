"""Running the commands that take --to, and seeing what a managed board then holds."""

import contextlib
import threading
import time

from perdure.management.protocol import STAGING
from perdure_tools.management.fleet import Fleet
from perdure_tools.management.remote_board import RemoteBoard
from support.deploy_samples import all_files_on
from support.journal_samples import perdure

# Lines of the apps, at which tests edit them.
BOOT = "system = perdure.boot()"
RUN = "system.run_forever()"

ACTOR = """\
import perdure
from perdure.persistence import PersistentActor


class Meter(PersistentActor):
    persistence_id = "meter"
    litres = 0

    def receive_recover(self, event):
        self.litres += event

    def receive_command(self, litres):
        if litres is None:
            print("version 1 has", self.litres)
        else:
            self.persist(litres, self.receive_recover)


system = perdure.boot()
meter = system.spawn(Meter, "meter")
meter.tell(3)
meter.tell(None)
system.run_forever()
"""

SLEEPER = """\
import perdure
from perdure.device import DutyCycle

with DutyCycle(3_600_000, awake_ms=4000):
    system = perdure.boot()
    print("version 1 wakes", system.store.counter("wakes").add(1))
"""


def command(capsys, site, name, *arguments):
    folder = [site.app] if name == "deploy" else ["--app", site.app]
    return perdure(capsys, name, *folder, *arguments)


def deploy(capsys, site, *options, to="north"):
    return command(capsys, site, "deploy", "--to", to, *options)


def running(site, name="north", **options):
    """A board that has reached its server, and stored three litres."""
    board = site.plug_in(name, **options)
    board.wait_for("has 0")
    with Fleet(site.app, [name]) as fleet:
        RemoteBoard(fleet, name).await_hello(time.monotonic() + 20)
    board.pulse(15, 3)
    board.wait_for("stored 3")
    return board


def assert_runs_on(board, litres=4):
    """Without having restarted."""
    board.pulse(15)
    assert board.wait_for(rf"stored {litres}|version \d")[0] == f"stored {litres}"


def app_files(board):
    """All but the journal, the crashes, and what an unfinished update has left."""
    apart = "perdure-journal", "perdure-crashes", STAGING, "perdure-rollback.txt"
    return {n: d for n, d in all_files_on(board).items() if not n.startswith(apart)}


@contextlib.contextmanager
def session_with(site, name="north"):
    with Fleet(site.app, [name]) as fleet:
        board = RemoteBoard(fleet, name)
        board.connect(time.monotonic() + 20)
        yield board
        board.close()


@contextlib.contextmanager
def meanwhile(work):
    """Its error is raised at the end."""
    errors = []

    def run():
        try:
            work()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    yield
    thread.join(60)
    assert not thread.is_alive()
    for error in errors:
        raise error
