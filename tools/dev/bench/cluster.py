"""How fast simulated members agree, how much they send, and how evenly they share."""

import argparse
import statistics
import sys

from perdure.cluster.identity_lookup import rendezvous
from perdure.testkit import Fleet

_LOSS = 0.2
_JOIN_LIMIT_MS, _CRASH_LIMIT_MS = 10_000, 20_000
# What IPv4 and UDP add to each frame.
_HEADER_BYTES = 28


def _names(count: int) -> list[str]:
    return [f"board-{number}" for number in range(1, count + 1)]


def _fleet(size: int, seed: int, loss: float) -> Fleet:
    fleet = Fleet(_names(size), seed, flash_blocks=0)
    fleet.network.loss = loss
    fleet.settle(120_000)
    return fleet


def agreement(seed: int) -> tuple[int, int, int]:
    """The time until 16 members agree after a join, a reboot and a crash."""
    fleet = _fleet(15, seed, _LOSS)
    fleet.run_for(3000 + fleet.below(1000))
    fleet.add("board-16")
    join_ms = fleet.settle()
    fleet.run_for(3000 + fleet.below(1000))
    fleet.nodes[fleet.below(16)].reboot()
    reboot_ms = fleet.settle()
    fleet.run_for(3000 + fleet.below(1000))
    fleet.nodes[fleet.below(16)].power_off()
    return join_ms, reboot_ms, fleet.settle()


def steadiness(seconds: int) -> tuple[int, int]:
    """How many views ever changed, and the most rounds that a heartbeat took."""
    fleet = _fleet(16, 0, _LOSS)
    cores = [node.cluster.core for node in fleet.nodes]
    # The version of a member's state rises with each change of its view.
    gossipers = [core.gossiper for core in cores if core.gossiper]
    before = sum(gossiper.me.version for gossiper in gossipers)
    longest = 0
    for _ in range(seconds):
        fleet.run_for(1000)
        for gossiper in gossipers:
            oldest = min(peer.heard for peer in gossiper.live)
            longest = max(longest, gossiper.me.heard - oldest)
    return sum(gossiper.me.version for gossiper in gossipers) - before, longest


def traffic(size: int, seconds: int = 30) -> tuple[float, float]:
    """The frames and bytes that an idle member sends each second."""
    fleet = _fleet(size, 0, 0)
    # Until every pair has shaken hands, and everybody has everybody's state.
    fleet.run_for(20_000 + 500 * size)
    links = [node.transport for node in fleet.nodes]
    for link in links:
        link.frames_sent = link.bytes_sent = 0
    fleet.run_for(1000 * seconds)
    frames = sum(link.frames_sent for link in links)
    sent = sum(link.bytes_sent for link in links) + _HEADER_BYTES * frames
    return frames / size / seconds, sent / size / seconds


def moved(size: int) -> float:
    """The share of 10,000 identities that move to the last of `size` members when it
    joins, as a multiple of the ideal share, 1 / `size`."""
    names = _names(size)
    owners = [rendezvous("tally", str(number), names) for number in range(10_000)]
    return owners.count(names[-1]) / 10_000 * size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=3600)
    arguments = parser.parse_args()

    print(
        f"16 members, {_LOSS:.0%} loss, {arguments.seeds} seeds; seconds until all agree"
    )
    joins, reboots, crashes = zip(*map(agreement, range(arguments.seeds)))
    for what, times in ("join", joins), ("reboot", reboots), ("crash", crashes):
        median, worst = statistics.median(times) / 1000, max(times) / 1000
        print(f"  {what}: median {median:.1f}, worst {worst:.1f}", flush=True)
    changes, longest = steadiness(arguments.seconds)
    print(
        f"In {arguments.seconds} s: {changes} changes of view; "
        f"the longest silence was {longest} rounds",
        flush=True,
    )
    for size in 4, 8, 16, 64:
        frames, sent = traffic(size)
        print(
            f"{size} members: each sends {frames:.1f} frames and {sent:.0f} bytes a "
            f"second; a join or leave moves {moved(size):.2f}/N of the identities",
            flush=True,
        )
    met = max(joins) <= _JOIN_LIMIT_MS and max(crashes) <= _CRASH_LIMIT_MS
    return 0 if met and not changes else 1


if __name__ == "__main__":
    sys.exit(main())
