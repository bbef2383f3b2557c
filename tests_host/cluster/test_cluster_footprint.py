"""What a plain member loads, and how identities move when the members change."""

import os
import re
import subprocess

import pytest

from dev.mip_package import compile_packages, find_compiler
from perdure.cluster.identity_lookup import rendezvous

MEMBER = """
import gc, micropython, sys
from perdure import Actor, ActorSystem, ExtensionId
from perdure.remote import RemoteExtensionId
from perdure.testkit import SimulatedNetwork, VirtualToolbox

class Echo(Actor):
    def receive(self, message):
        self.reply(message)

def used():
    gc.collect()
    return gc.mem_alloc()

# The table of names grows in large steps, so a first load counts only their text.
micropython.qstr_info()
exec("from perdure.cluster import ClusterExtensionId, SeedProvider", {})
exec("from perdure.cluster import ClusterExtensionConfig", {})
micropython.qstr_info()
first = [sys.modules.pop(name) for name in list(sys.modules) if ".cluster" in name]
before = used()
import perdure.cluster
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


def test_a_plain_member_holds_at_most_28_kb_of_code(micropython32, tmp_path):
    compile_packages(find_compiler(), tmp_path, packed=False)
    done = subprocess.run(
        [micropython32.path, "-X", "heapsize=160K", "-c", MEMBER],
        env={**os.environ, "MICROPYPATH": f".frozen{os.pathsep}{tmp_path}"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    *tables, code, last = done.stdout.splitlines()
    before, after = [int(re.findall(r"data_bytes=(\d+)", line)[0]) for line in tables]
    assert 20_000 < int(code) + after - before <= 28_000
    reply, max_activations, *modules = last.split()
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
