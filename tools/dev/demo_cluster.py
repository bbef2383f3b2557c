"""Three MicroPython members and a laptop client, on loopback. One member is killed."""

import contextlib
import secrets
import sys
import tempfile
import time
from pathlib import Path

from dev import loopback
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
from perdure.actor.actor import Actor
from perdure_tools.cluster.client import Client
from perdure_tools.errors import CommandError

_FIELDS = [f"field-{number}" for number in range(1, 10)]
_VICTIM = "north"


def _time_agreement(client: Client, names: list[str]) -> None:
    began = time.monotonic()
    wait_for_members(client, names)
    print(f"After {time.monotonic() - began:.1f} s the members are {', '.join(names)}.")


def _place_work(client: Client, members: list[str]) -> dict[str, str]:
    """Where each field's tally runs. The members' views can lag behind the client's."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            places = {f: client.request("tally", f, "tick")["on"] for f in _FIELDS}
        except CommandError:
            if time.monotonic() > deadline:
                raise
            continue
        if sorted(set(places.values())) == members:
            break
        check(time.monotonic() < deadline, f"{members} do not share the work: {places}")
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
    check(client.run_until(lambda: alarms, PATIENCE_S), "no alarm came")
    print(f"{_VICTIM}'s meter has stored {litres} litres, and publishes {alarms[0]}.")
    return litres


def _play(client: Client, members: Members) -> None:
    _time_agreement(client, NAMES)
    print("Nine tallies find their places:")
    before = _place_work(client, NAMES)
    litres = _raise_an_alarm(client)
    show_members(client)

    print(f"kill -9 {_VICTIM}. Ten seconds of silence will show it.")
    members[_VICTIM].kill()
    survivors = [name for name in NAMES if name != _VICTIM]
    _time_agreement(client, survivors)
    print("Its tallies have moved, and no others:")
    during = _place_work(client, survivors)
    moved = {before[field] for field in _FIELDS if during[field] != before[field]}
    check(moved == {_VICTIM}, f"the work of {sorted(moved)} moved")
    try:
        client.request("meter", _VICTIM, "read")
    except CommandError as error:
        print(f"Its meter stays with its flash: {error}")
    else:
        raise CommandError("a meter answered while its board was off")

    print(f"\n{_VICTIM} starts again.")
    members[_VICTIM].start()
    _time_agreement(client, NAMES)
    print("Its tallies return:")
    check(_place_work(client, NAMES) == before, "the work did not return")
    recovered = client.request("meter", _VICTIM, "read")
    check(recovered == litres, f"its meter has {recovered} litres, not {litres}")
    print(f"Its meter has recovered {recovered} litres.")
    show_members(client)


def main() -> int:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        board = small_board(folder)
        key, ports, members = secrets.token_hex(16), loopback.free_ports(3), {}
        for name, port in zip(NAMES, ports):
            cluster = loopback.over_udp(port, ports)
            app = loopback.write_app(folder / name, loopback.FARM, name, key, cluster)
            members[name] = stack.enter_context(loopback.Process(app, board))
        perform(_play, members, key)
    print("The work moved and came back, and nothing stored was lost.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
