"""A frame that is taken from the heap and freed slows every later allocation."""

import os
import subprocess

from support.board_scripts import ROOT

# Unlike `gc.mem_alloc`, `mem_total` also counts what was freed again.
SCRIPT = """
import micropython
from perdure import Actor, ActorSystem

class Sink(Actor):
    def receive(self, message):
        pass

def taken(slices):
    before = micropython.mem_total()
    for _ in range(slices):
        ref.tell(0)
        system.run_until_idle()
    return micropython.mem_total() - before

system = ActorSystem()
ref = system.spawn(Sink)
print(taken(1) > 0, taken(100))
"""


def test_a_dispatcher_slice_allocates_nothing_even_temporarily(micropython32):
    search = os.pathsep.join((".frozen", str(ROOT / "lib")))
    printed = subprocess.check_output(
        [micropython32.path, "-c", SCRIPT], env={**os.environ, "MICROPYPATH": search}
    )
    assert printed.split() == [b"True", b"0"]
