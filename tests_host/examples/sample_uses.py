"""How sample_driver.py gives each persistent sample work, and what state must follow.

`act` causes an event, and puts the state that must follow in `board.expected`.
"""

from perdure import Actor
from perdure.mqtt import MqttMessage
from perdure.persistence import Forwarded


class Adds:
    """Adds numbers to `field`. An app may send itself `at_boot` at each boot."""

    initial = 0
    bad_commands = [-1]
    needs_broker = False

    def __init__(self, field, *arguments, is_app=False, at_boot=0):
        self.field = field
        self.arguments = arguments
        self.is_app = is_app
        self.at_boot = at_boot

    def state(self, actor):
        return getattr(actor, self.field)

    def on_boot(self, board):
        """Before the sample's own code runs."""
        if self.at_boot:
            board.expected += self.at_boot

    def act(self, board):
        amount = 1 + board.steps % 3
        board.actor.ref.tell(amount, board.sender)
        board.expected += amount


class FillsAndDrains(Adds):
    bad_commands = []

    def act(self, board):
        change = 5 if board.steps % 2 else -3
        board.actor.ref.tell(change)
        board.expected += change


class KeepsTheLast(Adds):
    def act(self, board):
        board.expected = board.steps % 1000
        board.actor.ref.tell(board.expected)


class ReadsAtBoot(KeepsTheLast):
    bad_commands = [-1, 65536]

    def on_boot(self, board):
        board.hardware.reading = board.expected = 2000 + board.steps % 1000


class Alternates(Adds):
    initial = "closed"

    def act(self, board):
        board.expected = "opened" if board.steps % 2 else "closed"
        board.actor.ref.tell(board.expected)


class Ticks(Adds):
    """Its own timer adds `each` every second. Other commands must not."""

    bad_commands = [-1, 1, 1000]

    def __init__(self, field, each, is_app=False):
        super().__init__(field, is_app=is_app)
        self.each = each

    def act(self, board):
        board.rig.toolbox.advance(1000)
        board.expected += self.each


class Waters(Adds):
    """Its own timers end its steps, and a boot with no clock ends one that is open."""

    bad_commands = [-1, 1, 1000]

    def on_boot(self, board):
        if board.names and board.names["step_at"](board.expected)[0] == "open":
            board.expected += board.names["step_at"](board.expected)[1]

    def act(self, board):
        _, step_ms = board.names["step_at"](board.expected)
        board.rig.toolbox.advance(step_ms)
        board.expected += step_ms


class Bills(Adds):
    def act(self, board):
        board.actor.ref.tell(Forwarded("meter", board.steps, 3), board.sender)
        board.expected += 6


class OrdersDoses(Adds):
    """Its state is how many doses it has ordered, and how many are unconfirmed."""

    initial = [0, 0]

    def state(self, actor):
        return [actor.get_delivery_snapshot()[0], actor.number_of_unconfirmed]

    def on_boot(self, board):
        class Pump(Actor):
            def receive(self, order):
                self.reply(("confirmed", order[0]))

        board.rig.system.spawn(Pump, "pump")

    def act(self, board):
        board.actor.ref.tell(("dose", 25))
        board.expected = [board.steps, 0]


class ObeysABroker(Adds):
    initial = "shut"
    needs_broker = True

    def state(self, actor):
        position = getattr(actor, "position", "shut")
        return position if isinstance(position, str) else position.decode()

    def act(self, board):
        board.expected = "open" if board.steps % 2 else "shut"
        command = MqttMessage("farm/valve/set", board.expected.encode(), False)
        board.actor.ref.tell(command)


class MetersWater(Adds):
    """Its state is the litres in all, and since the last pause."""

    initial = [0, 0]

    def state(self, actor):
        return [actor.litres, actor.since_pause]

    def act(self, board):
        litres, since_pause = board.expected
        if board.steps % 70:
            board.actor.ref.tell(2)
            board.expected = [litres + 2, since_pause + 2]
        else:
            board.actor.ref.tell("pause")
            board.expected = [litres, 0]


USES = {
    "README:Meter": Adds("litres", is_app=True, at_boot=3),
    "first_meter:Meter": Adds("litres", is_app=True, at_boot=3),
    "tutorial:Meter": Adds("litres"),
    "persistence:PeakMeter": Adds("litres"),
    "persistence:Billing": Bills("owed"),
    "batteries:Logger": ReadsAtBoot("last", is_app=True),
    "mqtt:Valve": ObeysABroker("position", is_app=True),
    "new:Counter": Ticks("count", 1),
    "delivery:Controller": OrdersDoses(None),
    "farm:Meter": Adds("litres", "north"),
    "farm:Tank": Adds("litres", "rainwater"),
    "pending_store:Logger": KeepsTheLast("last"),
    "ready_store:Door": Alternates("position"),
    "replay:Tank": FillsAndDrains("litres"),
    "snapshots:Declared": Adds("total"),
    "snapshots:ByHand": Adds("total"),
    "valve:Valve": Waters("run_ms", is_app=True),
    "actor_meter:WaterMeter": MetersWater(None, is_app=True),
}
