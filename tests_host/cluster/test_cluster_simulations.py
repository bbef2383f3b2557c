"""Seeded fleets under every fault, and proof that their checks can fail."""

import os
import subprocess

import pytest

from perdure.cluster import core, dedup, gossip, placement, protocol, pub_sub, requests
from perdure.testkit import request_log
from support import name_conflict_simulation
from support.board_scripts import ROOT
from support.cluster_simulation import simulate


@pytest.mark.parametrize("first", range(0, 100, 10))
def test_every_invariant_of_a_fleet_holds_once_its_faults_stop(first):
    answered = [simulate(seed)[1] for seed in range(first, first + 10)]
    assert sum(answered) > 500


def test_exactly_one_of_two_members_with_one_name_stays():
    new_ids = [name_conflict_simulation.run(seed) for seed in range(100)]
    assert 5 < sum(new_ids) < 30


def test_exactly_one_of_many_members_with_one_name_stays():
    assert sum(name_conflict_simulation.run_crowd(seed) for seed in range(30)) > 5


def test_a_seed_gives_the_same_frames_on_every_interpreter(interpreter):
    heap = ["-X", "heapsize=8M"] if interpreter.is_micropython else []
    done = subprocess.run(
        [
            interpreter.path,
            *heap,
            "tests_device/support/cluster_simulation.py",
            "1",
            "2",
        ],
        cwd=ROOT,
        env={
            **os.environ,
            "MICROPYPATH": ".frozen:lib:tests_device",
            "PYTHONPATH": "lib",
        },
        capture_output=True,
        text=True,
    )
    runs = [simulate(1), simulate(2)]
    assert runs[0] != runs[1]
    expected = [f"{seed} {a} {b}" for seed, (a, b) in enumerate(runs, 1)]
    assert done.stdout.splitlines() == expected, done.stdout + done.stderr


def never_restored(self, peer, beat):
    peer.beat, peer.heard = beat, self._round


def disown(self, request):
    request.owner = None


def nothing(*arguments):
    pass


FAULTS = {
    "views differ": (gossip.Gossiper, "_hear", never_restored),
    "is active on both": (placement.Placement, "rebalance", nothing),
    "outlived its deadline": (requests.Requests, "_retry", nothing),
    "long expired": (dedup.DeduplicationCache, "sweep", nothing),
    "its error said otherwise": (requests.Requests, "_withdraw", disown),
    "is not subscribed": (pub_sub.PubSubCore, "_renew", nothing),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_fault_in_the_cluster_is_caught(complaint, monkeypatch):
    monkeypatch.setattr(*FAULTS[complaint])
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(20):
            simulate(seed)


@pytest.mark.parametrize("complaint", ["to .* ran twice", "an event is stored twice"])
def test_a_payload_that_is_sent_again_after_silence_is_caught(complaint, monkeypatch):
    """Release 0.2.0 resent the payload of a request that got no answer."""
    send = core.ClusterCore.send

    def send_with_payload(self, address, message, left_ms):
        if type(message) is protocol.Request and message.origin == self.token:
            request = self.requests.pending.get(message.number)
            if request and message.kind == "ledger":
                message = message._replace(payload=request.payload)
        send(self, address, message, left_ms)

    monkeypatch.setattr(core.ClusterCore, "send", send_with_payload)
    monkeypatch.setattr(core.ClusterCore, "on_unsent", nothing)
    monkeypatch.setattr(requests.Requests, "_withdraw", nothing)
    if "stored" in complaint:
        monkeypatch.setattr(request_log.RequestLog, "_judge", nothing)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(40):
            simulate(seed)
