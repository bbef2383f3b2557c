"""Power cuts and lost links in updates and rollbacks. `make soak` leaves none out."""

import pytest

from dev.servers import Mosquitto, NatsServer
from perdure_tools.deploy import switch
from support.update_sweep import ROLLBACK, STAGING, SWITCH, TRIAL, Sweep


@pytest.mark.parametrize(
    "kind, broken, boot, operations, version",
    [
        (Mosquitto, False, STAGING, [5, 60], "new"),
        (NatsServer, False, SWITCH, [2, 11], "new"),
        (NatsServer, True, TRIAL, [1, 4], "old"),
        (Mosquitto, True, ROLLBACK, [1, 4, 9, 16], "old"),
    ],
)
def test_a_cut_leaves_a_whole_version_that_answers_and_has_every_event(
    new_site, capsys, monkeypatch, kind, broken, boot, operations, version
):
    sweep = Sweep(new_site, kind, capsys, monkeypatch, broken)
    assert {sweep.cut(boot, operation) for operation in operations} == {version}


def test_a_cut_in_the_trial_goes_back_until_the_update_is_kept(
    new_site, capsys, monkeypatch
):
    sweep = Sweep(new_site, Mosquitto, capsys, monkeypatch, False)
    assert sweep.cut(TRIAL, 3) == "old"
    # Pulses are stored meanwhile, so the operation that keeps it has no fixed number.
    later = (sweep.cut(TRIAL, operation) for operation in range(16, 80, 4))
    assert next(version for version in later if version != "old") == "new"


def test_a_lost_link_only_delays_an_update(new_site, kind, capsys, monkeypatch):
    sweep = Sweep(new_site, kind, capsys, monkeypatch, False, wifi=True)
    assert [sweep.drop(number) for number in (4, 81)] == ["new", "new"]


def test_the_sweep_catches_a_rollback_that_forgets_a_file(
    new_site, capsys, monkeypatch
):
    sweep = Sweep(new_site, Mosquitto, capsys, monkeypatch, False)
    listing = switch._listing
    monkeypatch.setattr(
        switch, "_listing", lambda names: listing(n for n in names if n != "word.txt")
    )
    with pytest.raises(AssertionError, match="a mixture"):
        sweep.cut(TRIAL, 3)
