"""Fixtures for testing apps. pytest finds them wherever Perdure is installed."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

# Every pytest run in the environment loads this file, so the library loads on first use.
if TYPE_CHECKING:
    from perdure import ActorSystem
    from perdure.store import Store
    from perdure.testkit import Broker, Probe, Rig
    from perdure_tools.board import BrokerServer, VirtualBoard

_SEED = pytest.StashKey[int]()
_BOARD = pytest.StashKey["VirtualBoard"]()
_FLASH_BLOCKS = 64
_LINES_SHOWN = 40

# The runs under way, the innermost last.
_configs: list[pytest.Config] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--perdure-seed",
        type=int,
        default=0,
        help="seeds the random numbers of Perdure's fixtures (default: 0)",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any app is imported, since one may open the store as it is."""
    _configs.append(early_config)
    early_config.add_cleanup(lambda: _configs.remove(early_config))


def simulated_store() -> Store | None:
    """`open_store()` asks this, so that no test opens the project's own journal."""
    if not (_configs and _would_open_project(_configs[-1])):
        return None
    from perdure.testkit import Rig

    return (Rig.latest or Rig()).store


def _would_open_project(config: pytest.Config) -> bool:
    """False once a test has moved to a folder such as tmp_path."""
    from perdure.device.ports import is_laptop
    from perdure.device.storage import app_folder

    if not is_laptop():
        return False
    folder = Path(app_folder()).resolve()
    started_in = config.invocation_params.dir.resolve()
    return folder == started_in or folder.is_relative_to(config.rootpath.resolve())


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    if rigs := sys.modules.get("perdure.testkit.rig"):
        rigs.Rig.latest = None  # Each test starts with an empty store.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and _SEED in item.stash:
        hint = f"Repeat this run with --perdure-seed={item.stash[_SEED]}"
        report.sections.append(("perdure", hint))
    if report.failed and _BOARD in item.stash:
        unread = list(iter(item.stash[_BOARD].read_line, None))[-_LINES_SHOWN:]
        report.sections.append(("the board's last unread lines", "\n".join(unread)))
    return report


@pytest.fixture
def perdure_seed(request: pytest.FixtureRequest) -> int:
    """The value of --perdure-seed. A failing test that uses it prints it."""
    seed: int = request.config.getoption("--perdure-seed")
    request.node.stash[_SEED] = seed
    return seed


@pytest.fixture
def rig(perdure_seed: int) -> Rig:
    """A system in virtual time, with scriptable in-memory stores and `reboot()`."""
    from perdure.testkit import Rig

    return Rig(perdure_seed)


@pytest.fixture
def flash_rig(perdure_seed: int) -> Rig:
    """Like `rig`, with the real flash store on 256 KiB of simulated flash."""
    from perdure.testkit import Rig, SimulatedFlash

    return Rig(perdure_seed, SimulatedFlash(_FLASH_BLOCKS, seed=perdure_seed))


@pytest.fixture
def system(rig: Rig) -> ActorSystem:
    """The `rig`'s system, until it reboots."""
    return rig.system


@pytest.fixture
def probe(rig: Rig) -> Probe:
    """A `Probe` in the `rig`'s system, until it reboots."""
    return rig.probe()


@pytest.fixture
def store(rig: Rig) -> Store:
    """The `rig`'s counters, dicts and logs, until it reboots."""
    return rig.store


@pytest.fixture
def broker(rig: Rig) -> Broker:
    """An MQTT broker, of which the `rig`'s `system.mqtt` is a client at every boot."""
    return rig.add_broker()


@pytest.fixture
def board(
    request: pytest.FixtureRequest, tmp_path: Path, perdure_seed: int
) -> Iterator[VirtualBoard]:
    """A blank virtual board with a radio, and with a clock that is not set."""
    from perdure_tools.board import VirtualBoard

    flash = tmp_path / "board.flash"
    with VirtualBoard(flash, seed=perdure_seed, rtc=True, wifi=True) as board:
        request.node.stash[_BOARD] = board
        yield board


@pytest.fixture
def board_broker() -> Iterator[BrokerServer]:
    """An MQTT broker on a port of 127.0.0.1, for `board.deploy(folder, board_broker)`."""
    from perdure_tools.board import BrokerServer

    with BrokerServer() as server:
        yield server
