"""The farm of `make demo-cluster` on a real nats-server. One member is killed."""

import contextlib
import secrets
import sys
import tempfile
import time
from pathlib import Path

from dev import loopback
from dev.crowd import SERVER_CONFIG
from dev.farm_demos import (
    NAMES,
    PATIENCE_S,
    Members,
    check,
    perform,
    show_members,
    small_board,
    wait_for_members,
)
from dev.servers import NatsServer
from perdure.cluster.identity_lookup import rendezvous
from perdure_tools.cluster.client import Client
from perdure_tools.errors import CommandError

_TANK = "rainwater"
_LITRES = range(1, 51)


def _show_when_agreed(client: Client, names: list[str]) -> None:
    wait_for_members(client, names)
    show_members(client)


def _read_tank(client: Client, names: list[str]) -> tuple[str, int]:
    """The member that runs the tank, by its own account, and the litres in it."""
    deadline, owner = time.monotonic() + PATIENCE_S, rendezvous("tank", _TANK, names)
    while time.monotonic() < deadline:
        with contextlib.suppress(CommandError):
            litres = client.wait(client.cluster.request("tank", _TANK, "read", 1000))
            if owner and client.wait(client.cluster.status(owner))["kinds"]["tank"]:
                return owner, litres
        client.system.run_for(100)
    raise CommandError(f"the tank did not answer from {owner}")


def _play(client: Client, members: Members) -> None:
    _show_when_agreed(client, NAMES)
    victim, _ = _read_tank(client, NAMES)
    for litres in _LITRES:
        total = client.request("tank", _TANK, litres)
    print(f"A tank on {victim} has stored {len(_LITRES)} events: {total:,} litres.")

    print(f"kill -9 {victim}. Its lease of 20 s has to run out first.")
    members[victim].kill()
    killed = time.monotonic()
    survivors = [name for name in NAMES if name != victim]
    heir, recovered = _read_tank(client, survivors)
    print(
        f"After {time.monotonic() - killed:.1f} s the tank answers from {heir}, "
        f"with {recovered:,} litres."
    )
    check(recovered == total == sum(_LITRES), "events are missing")
    total = client.request("tank", _TANK, 25)
    print(f"It stores 25 more there, which makes {total:,}.")
    _show_when_agreed(client, survivors)

    print(f"{victim} starts again, with nothing on its flash.")
    members[victim].start()
    _, recovered = _read_tank(client, NAMES)
    print(f"The tank is back on {victim}, with {recovered:,} litres.")
    check(recovered == total, "events are missing")
    _show_when_agreed(client, NAMES)


def main() -> int:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        board = small_board(folder)
        key, members = secrets.token_hex(16), {}
        try:
            server = NatsServer(folder / "nats", config=SERVER_CONFIG)
            stack.enter_context(server)
        except CommandError as error:
            sys.exit(f"The demo failed: {error}")
        print(f"nats-server listens at {server.url}, and syncs every write.")
        for name in NAMES:
            app = loopback.write_nats_app(
                folder / name, loopback.FARM, name, key, [server.url]
            )
            members[name] = stack.enter_context(loopback.Process(app, board))
        perform(_play, members, key)
    print("The tank moved twice, and every acknowledged event came with it.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
