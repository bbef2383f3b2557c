"""A cut in every flash operation, and a lost link at every message, of an update and of
a rollback. Each test takes every fourth, and the two servers take turns."""

import itertools

import pytest

from dev.servers import Mosquitto, NatsServer
from support.update_sweep import ROLLBACK, STAGING, SWITCH, TRIAL, Sweep

SHARES = pytest.mark.parametrize(
    "first, kind", [(1, Mosquitto), (2, NatsServer), (3, NatsServer), (4, Mosquitto)]
)


def until_none(fault, first):
    return list(itertools.takewhile(bool, map(fault, itertools.count(first, 4))))


@SHARES
@pytest.mark.parametrize(
    "broken, boot",
    [
        (False, STAGING),
        (False, SWITCH),
        (False, TRIAL),
        (True, TRIAL),
        (True, ROLLBACK),
    ],
)
def test_every_cut(new_site, capsys, monkeypatch, first, kind, broken, boot):
    sweep = Sweep(new_site, kind, capsys, monkeypatch, broken)
    versions = until_none(lambda operation: sweep.cut(boot, operation), first)
    assert versions and not (broken and "new" in versions)


@SHARES
@pytest.mark.parametrize("broken", [False, True])
def test_every_lost_message(new_site, capsys, monkeypatch, first, kind, broken):
    sweep = Sweep(new_site, kind, capsys, monkeypatch, broken, wifi=True)
    versions = until_none(sweep.drop, first)
    assert set(versions) == {"old" if broken else "new"}
