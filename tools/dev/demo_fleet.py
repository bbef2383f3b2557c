"""The farm of `make demo-cluster` on a real nats-server. One member is killed."""

import contextlib
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from dev import loopback
from dev.crowd import SERVER_CONFIG
from dev.servers import NatsServer
from perdure.cluster.identity_lookup import rendezvous
from perdure_tools.cluster.client import Client, client_settings, connect
from perdure_tools.cluster.members import Survey, table
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import find_builds

_NAMES = ["east", "north", "south"]
_TANK = "rainwater"
_LITRES = range(1, 51)
_PATIENCE_S = 60


def _check(holds: object, otherwise: str) -> None:
    if not holds:
        raise CommandError(otherwise)


def _show_members(client: Client, names: list[str]) -> None:
    agreed = client.run_until(lambda: client.cluster.members() == names, _PATIENCE_S)
    _check(agreed, f"the members are {client.cluster.members()}, not {names}")
    survey = Survey(client)
    survey.ask()
    client.run_until(survey.is_complete)
    Console(width=100).print("", table(survey.rows()), "")
    _check(all(row["answered"] for row in survey.rows()), "a member did not answer")


def _read_tank(client: Client, names: list[str]) -> tuple[str, int]:
    """The member that runs the tank, by its own account, and the litres in it."""
    deadline, owner = time.monotonic() + _PATIENCE_S, rendezvous("tank", _TANK, names)
    while time.monotonic() < deadline:
        with contextlib.suppress(CommandError):
            litres = client.wait(client.cluster.request("tank", _TANK, "read", 1000))
            if owner and client.wait(client.cluster.status(owner))["kinds"]["tank"]:
                return owner, litres
        client.system.run_for(100)
    raise CommandError(f"the tank did not answer from {owner}")


def _play(client: Client, member: Callable[[str], loopback.Process]) -> None:
    _show_members(client, _NAMES)
    victim, _ = _read_tank(client, _NAMES)
    for litres in _LITRES:
        total = client.request("tank", _TANK, litres)
    print(f"A tank on {victim} has stored {len(_LITRES)} events: {total:,} litres.")

    print(f"kill -9 {victim}. Its lease of 20 s has to run out first.")
    member(victim).kill()
    killed = time.monotonic()
    survivors = [name for name in _NAMES if name != victim]
    heir, recovered = _read_tank(client, survivors)
    print(
        f"After {time.monotonic() - killed:.1f} s the tank answers from {heir}, "
        f"with {recovered:,} litres."
    )
    _check(recovered == total == sum(_LITRES), "events are missing")
    total = client.request("tank", _TANK, 25)
    print(f"It stores 25 more there, which makes {total:,}.")
    _show_members(client, survivors)

    print(f"{victim} starts again, with nothing on its flash.")
    member(victim).start()
    _, recovered = _read_tank(client, _NAMES)
    print(f"The tank is back on {victim}, with {recovered:,} litres.")
    _check(recovered == total, "events are missing")
    _show_members(client, _NAMES)


def main() -> int:
    build = find_builds().get(32)
    if build is None:
        sys.exit("This demo needs 32-bit MicroPython, which `perdure setup` installs.")
    print(f"Three members on {build}: a heap of 160 KiB each, the code in ROM.")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        library = loopback.compile_library(folder / "lib")
        board = loopback.MicroPython(build, library, heap_kib=160, in_rom=True)
        key, members = secrets.token_hex(16), {}
        try:
            server = NatsServer(folder / "nats", config=SERVER_CONFIG)
            stack.enter_context(server)
            print(f"nats-server listens at {server.url}, and syncs every write.")
            for name in _NAMES:
                app = loopback.write_nats_app(
                    folder / name, loopback.FARM, name, key, [server.url]
                )
                members[name] = stack.enter_context(loopback.Process(app, board))
            own = client_settings(app, None, [], None)
            own.key = key  # Whatever the environment holds.
            with connect(own, timeout_s=20) as client:
                _play(client, members.__getitem__)
        except CommandError as error:
            for name, member in members.items():
                print(f"--- {name}\n{member.log}", file=sys.stderr)
            sys.exit(f"The demo failed: {error}")
    print("The tank moved twice, and every acknowledged event came with it.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
