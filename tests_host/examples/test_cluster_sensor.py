"""The tutorial's cluster meter stores every pulse of its own board."""

import ast
import json

from support.manual import printed_by, samples

SCENARIO = """
import json
import perdure
from perdure.device import InterruptCounter
from perdure.testkit import Fleet

def current_settings():
    return type("Settings", (), {"node_name": "north"})

class Blocker(perdure.Actor):
    # Blocks as a name look-up would, so many turns after the pulses.
    def receive(self, turns):
        if turns:
            self.reply(turns - 1)
        else:
            self.system.toolbox.advance(20_000)

class Pulser(perdure.Actor):
    # Two of these make a pulse between any two turns, faster than they can be stored.
    def receive(self, left):
        pulses.increment()
        self.system.toolbox.advance(20)
        if left > 1:
            self.reply(left - 1)

def litres():
    fleet.run_for(1000)
    # A board that has blocked is ahead of the fleet's clock.
    fleet.run_for(system.toolbox.now_ms() - fleet.now_ms + 6000)
    return fleet.wait(fleet["north"].request("meter", "north", "read"))

# A board with 160 KiB of heap has room for about so many requests.
fleet = Fleet(["north", "south"], 1, kinds={"meter": Meter},
              homes={"meter": lambda name: name}, max_requests=160)
system = fleet["north"].system
pulses = InterruptCounter(system.spawn(Sensor))
blocker, other, totals = system.spawn(Blocker), system.spawn(Blocker), []
for turns in range(4):
    for _ in range(5):
        pulses.increment()
    blocker.tell(turns, other)
    totals.append(litres())
system.spawn(Pulser).tell(600, system.spawn(Pulser))
totals.append(litres())
print(json.dumps(totals))
"""


def test_neither_a_blocked_board_nor_a_burst_loses_a_pulse(interpreter, tmp_path):
    meter, *_, cluster_main = samples("tutorial.md")
    (sensor,) = [n for n in ast.parse(cluster_main).body if type(n) is ast.ClassDef]
    code = "\n".join(["import perdure", meter, ast.unparse(sensor), SCENARIO])
    totals = json.loads(printed_by(interpreter, code, tmp_path).splitlines()[-1])
    assert totals == [5, 10, 15, 20, 620]
