"""What a plain member loads, and how identities move when the members change."""

import os
import subprocess

import pytest

from dev.mip_package import compile_packages, find_compiler
from perdure.cluster.identity_lookup import rendezvous

MEMBER = """
import gc, sys
from perdure import Actor, ActorSystem, ExtensionId
from perdure.remote import RemoteExtensionId
from perdure.testkit import SimulatedNetwork, VirtualToolbox

class Echo(Actor):
    def receive(self, message):
        self.reply(message)

def used():
    gc.collect()
    return gc.mem_alloc()

before = used()
from perdure.cluster import ClusterExtensionConfig, ClusterExtensionId, SeedProvider
print(used() - before)

system = ActorSystem(VirtualToolbox())
system.register_extension(RemoteExtensionId(SimulatedNetwork().transport("a"), b"k" * 16))
config = ClusterExtensionConfig("farm", "a", {"echo": lambda identity: Echo()})
cluster = system.register_extension(ClusterExtensionId(config, SeedProvider(["a"])))
cluster.start_member()
reply = cluster.request("echo", "x", 7)
system.run_for(3000)
print(reply.poll(), config.max_activations, *sys.modules)
"""
LOADED = "config member_list gossiper identity_lookup placement requests core extension"


def test_a_plain_member_holds_at_most_25_kib_of_code(micropython32, tmp_path):
    compile_packages(find_compiler(), tmp_path)
    done = subprocess.run(
        [micropython32.path, "-X", "heapsize=160K", "-c", MEMBER],
        env={**os.environ, "MICROPYPATH": f".frozen{os.pathsep}{tmp_path}"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    held, reply, max_activations, *modules = done.stdout.split()
    assert 10_000 < int(held) <= 25 * 1024
    assert reply == "7" and 70 <= int(max_activations) <= 80
    parts = {name.split(".")[2] for name in modules if "perdure.cluster." in name}
    assert parts == set(LOADED.split())
    assert "perdure.persistence" not in modules and "perdure.remote.refs" not in modules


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
