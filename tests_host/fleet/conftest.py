import contextlib

import pytest

from dev import loopback
from perdure_tools.cluster.client import KEY_VARIABLE
from support.fleets import KEY, QUICK


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return loopback.compile_library(tmp_path_factory.mktemp("mpy"))


@pytest.fixture(autouse=True)
def no_key_from_outside(monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)


@pytest.fixture
def start(tmp_path):
    """Starts a member in a folder of its own, and kills it when the test ends."""
    started = []

    def start(name, cluster, micropython=None, main=loopback.FARM):
        app = loopback.write_app(tmp_path / name, main, name, KEY, cluster | QUICK)
        started.append(stack.enter_context(loopback.Process(app, micropython)))
        return started[-1]

    with contextlib.ExitStack() as stack:
        yield start
    for member in started:
        print(member.folder.name, member.log)  # pytest shows it if the test fails
