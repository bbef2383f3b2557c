"""What a plain member loads, and how identities move when the members change."""

import os
import subprocess

import pytest

from perdure.cluster.identity_lookup import rendezvous
from support.board_scripts import ROOT

MEMBER = """
import sys
from perdure import Actor
from perdure.testkit import Fleet

class Echo(Actor):
    def receive(self, message):
        self.reply(message)

def show_modules():
    print(*[name for name in sys.modules if name.startswith("perdure.")])

def ask(node):
    for kind in "echo", "unknown":
        node.request(kind, str(fleet.below(9)), bytes(3000), 500)

kinds = {"echo": lambda identity: Echo()}
fleet = Fleet(["a"], kinds=kinds, flash_blocks=0, max_requests=4, max_activations=2)
show_modules()
fleet.add("b"), fleet.add("a", address="same name")
fleet.shake(20_000, ask)
node = fleet.add("c")
node.cluster.set_state("level", 1)
fleet.wait(node.started)
fleet.wait(node.cluster.status("c"))
fleet.wait(node.cluster.shutdown())
show_modules()
node.cluster.subscribe("news", node.system.spawn(Echo))
show_modules()
"""


def printed_by(interpreter, heap, code):
    done = subprocess.run(
        [interpreter.path, "-X", f"heapsize={heap}", "-c", code],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": ".frozen:lib"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return done.stdout.splitlines()


def test_a_started_member_loads_no_module_for_a_fault_and_pub_sub_loads_whole(
    micropython32,
):
    lines = printed_by(micropython32, "2M", MEMBER)
    started, after_faults, subscribed = (set(line.split()) for line in lines)
    assert after_faults == started
    pub_sub = {f"perdure.cluster.{name}" for name in ("pub_sub", "topic", "standby")}
    assert subscribed == started | pub_sub and not started & pub_sub
    assert not started & {"perdure.persistence", "perdure.cluster.placement_lock"}


def test_max_activations_is_one_for_each_2_kib_of_heap(micropython32):
    code = "from perdure.cluster import ClusterExtensionConfig as config\n"
    (line,) = printed_by(micropython32, "160K", code + "print(config.max_activations)")
    assert 70 <= int(line) <= 80


@pytest.mark.parametrize("size", [2, 3, 5, 8, 16])
def test_a_join_or_leave_moves_at_most_1_3_over_n_of_10000_identities(size):
    def owners(names):
        return [rendezvous("tally", str(number), names) for number in range(10_000)]

    names = [f"board-{number}" for number in range(1, size + 1)]
    together = owners(names)
    assert max(map(together.count, names)) <= 1.3 / size * 10_000
    for absent in names[0], names[-1]:
        without = owners([name for name in names if name != absent])
        moved = [was for was, now in zip(together, without) if was != now]
        assert set(moved) == {absent} and len(moved) == together.count(absent)
