"""Ctrl-C and MemoryError can be raised on any line of the log, not only in the
device."""

import linecache
import sys
from pathlib import Path

import pytest

import perdure.flash
from perdure.flash import FlashStore
from perdure.persistence import WriteRejected
from support.flash_model import Dice, Traffic, fresh, observe

FOLDER = str(Path(perdure.flash.__file__).parent)
# These neither allocate nor jump, so no interpreter raises there.
SAFE = ("try:", "self.busy = False", "queue.busy = False")


class Striker:
    """Raises `error` before the `lines`-th line that the log runs."""

    def __init__(self, lines, error):
        self.lines, self.error = lines, error

    def __call__(self, frame, event, argument):
        path = frame.f_code.co_filename
        if not path.startswith(FOLDER):
            return None
        if (
            event == "line"
            and linecache.getline(path, frame.f_lineno).strip() not in SAFE
        ):
            self.lines -= 1
            if self.lines == 0:
                raise self.error
        return self


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_operation_interrupted_on_any_line_is_whole_or_absent_and_the_store_goes_on(
    error,
):
    flash, store = fresh(10)
    traffic, dice, struck = Traffic(8, 10_000), Dice(8), 0
    for _ in range(1200):
        name, after, _ = planned = traffic.plan()
        striker = Striker(1 + dice.below(dice.choice((80, 300, 1500))), error())
        tracer = sys.gettrace()
        sys.settrace(striker)
        try:
            traffic.run(store, planned)
        except (Exception, KeyboardInterrupt) as failure:
            assert striker.lines == 0 and not isinstance(failure, WriteRejected)
        finally:
            sys.settrace(tracer)
        if striker.lines == 0:
            struck += 1
            found = observe(store, name)
            assert found in (traffic.model[name], after)
            traffic.model[name] = found
    traffic.check(store)
    traffic.check(FlashStore(flash))
    assert struck > 300
