"""The same file for every board of a cluster; see docs/cluster.md.

Each board names itself after its chip, and `perdure cluster members` lists the names.
Give all of them the same key in perdure.secrets.json.
"""

import perdure
from perdure import Actor
from perdure.device import current_settings
from perdure.persistence import PersistentActor

LEAK_LITRES = 100
MOST_LITRES = 1_000_000_000  # in one command


class Meter(PersistentActor):
    """Its identity names its home: the board that runs it and stores its events."""

    snapshot_fields = ("litres",)
    snapshot_version = 2  # Version 1 was a bare number.
    snapshot_upgrades = {1: lambda number: {"litres": number}}
    litres = 0

    def __init__(self, board: str) -> None:
        self.board = board
        self.persistence_id = "meter-" + board

    def receive_command(self, command: object) -> None:
        if command == "read":
            self.reply(self.litres)
        elif type(command) is int and 0 < command <= MOST_LITRES:
            self.persist(command, self.on_stored)
        else:
            self.reply('send "read", or a number of litres')

    def on_stored(self, litres: int) -> None:
        self.receive_recover(litres)
        self.reply(self.litres)
        if litres >= LEAK_LITRES:
            self.system.cluster.publish(
                "alarms", {"leak": self.board, "litres": litres}
            )

    def receive_recover(self, litres: int) -> None:
        self.litres += litres


class Tank(Meter):
    """Has no home board, so it runs on any member. That needs a JetStream journal."""

    def __init__(self, name: str) -> None:
        self.board = name
        self.persistence_id = "tank-" + name


class Tally(Actor):
    """Runs on any member. It stores nothing, so it starts from zero when it moves."""

    count = 0

    def __init__(self, field: str) -> None:
        self.field = field

    def receive(self, message: object) -> None:
        self.count += 1
        self.reply({"count": self.count, "on": current_settings().node_name})


def main() -> None:
    system = perdure.boot(
        kinds={"meter": Meter, "tally": Tally, "tank": Tank},
        homes={"meter": lambda board: board},
    )
    system.run_forever()


if __name__ == "__main__":
    main()
