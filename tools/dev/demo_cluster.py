"""Three MicroPython members and a laptop client, on loopback. One member is killed."""

import contextlib
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from dev import loopback
from perdure.actor.actor import Actor
from perdure_tools.cluster.client import Client, client_settings, connect
from perdure_tools.cluster.members import Survey, table
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import find_builds

_NAMES = ["east", "north", "south"]
_FIELDS = [f"field-{number}" for number in range(1, 10)]
_VICTIM = "north"
_PATIENCE_S = 40


def _check(holds: object, otherwise: str) -> None:
    if not holds:
        raise CommandError(otherwise)


def _wait_for_members(client: Client, names: list[str]) -> None:
    began = time.monotonic()
    agreed = client.run_until(lambda: client.cluster.members() == names, _PATIENCE_S)
    _check(agreed, f"the members are {client.cluster.members()}, not {names}")
    print(f"After {time.monotonic() - began:.1f} s the members are {', '.join(names)}.")


def _show_members(client: Client) -> None:
    survey = Survey(client)
    survey.ask()
    client.run_until(survey.is_complete)
    Console(width=100).print("", table(survey.rows()), "")
    _check(all(row["answered"] for row in survey.rows()), "a member did not answer")


def _place_work(client: Client, members: list[str]) -> dict[str, str]:
    """Where each field's tally runs. The members' views can lag behind the client's."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            places = {f: client.request("tally", f, "tick")["on"] for f in _FIELDS}
        except CommandError:
            if time.monotonic() > deadline:
                raise
            continue
        if sorted(set(places.values())) == members:
            break
        _check(
            time.monotonic() < deadline, f"{members} do not share the work: {places}"
        )
        client.system.run_for(250)
    for name in members:
        print(f"  {name:6}", *(field for field in _FIELDS if places[field] == name))
    return places


def _raise_an_alarm(client: Client) -> int:
    alarms: list[object] = []

    class Siren(Actor):
        def receive(self, alarm: object) -> None:
            alarms.append(alarm)

    client.wait(client.cluster.subscribe("alarms", client.system.spawn(Siren)))
    litres: int = client.request("meter", _VICTIM, 250)
    _check(client.run_until(lambda: alarms, _PATIENCE_S), "no alarm came")
    print(f"{_VICTIM}'s meter has stored {litres} litres, and publishes {alarms[0]}.")
    return litres


def _play(client: Client, kill: Callable[[], None], start: Callable[[], None]) -> None:
    _wait_for_members(client, _NAMES)
    print("Nine tallies find their places:")
    before = _place_work(client, _NAMES)
    litres = _raise_an_alarm(client)
    _show_members(client)

    print(f"kill -9 {_VICTIM}. Ten seconds of silence will show it.")
    kill()
    survivors = [name for name in _NAMES if name != _VICTIM]
    _wait_for_members(client, survivors)
    print("Its tallies have moved, and no others:")
    during = _place_work(client, survivors)
    moved = {before[field] for field in _FIELDS if during[field] != before[field]}
    _check(moved == {_VICTIM}, f"the work of {sorted(moved)} moved")
    try:
        client.request("meter", _VICTIM, "read")
    except CommandError as error:
        print(f"Its meter stays with its flash: {error}")
    else:
        raise CommandError("a meter answered while its board was off")

    print(f"\n{_VICTIM} starts again.")
    start()
    _wait_for_members(client, _NAMES)
    print("Its tallies return:")
    _check(_place_work(client, _NAMES) == before, "the work did not return")
    recovered = client.request("meter", _VICTIM, "read")
    _check(recovered == litres, f"its meter has {recovered} litres, not {litres}")
    print(f"Its meter has recovered {recovered} litres.")
    _show_members(client)


def main() -> int:
    build = find_builds().get(32)
    if build is None:
        sys.exit("This demo needs 32-bit MicroPython, which `perdure setup` installs.")
    print(f"Three members on {build}: a heap of 160 KiB each, the code in ROM.")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        library = loopback.compile_library(folder / "lib")
        board = loopback.MicroPython(build, library, heap_kib=160, in_rom=True)
        key, ports, members = secrets.token_hex(16), loopback.free_ports(3), {}
        for name, port in zip(_NAMES, ports):
            cluster = loopback.over_udp(port, ports)
            app = loopback.write_app(folder / name, loopback.FARM, name, key, cluster)
            members[name] = stack.enter_context(loopback.Process(app, board))
        own = client_settings(app, None, [], None)
        own.key = key  # Whatever the environment holds.
        try:
            with connect(own, timeout_s=20) as client:
                _play(client, members[_VICTIM].kill, members[_VICTIM].start)
        except CommandError as error:
            for name, member in members.items():
                print(f"--- {name}\n{member.log}", file=sys.stderr)
            sys.exit(f"The demo failed: {error}")
    print("The work moved and came back, and nothing stored was lost.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
