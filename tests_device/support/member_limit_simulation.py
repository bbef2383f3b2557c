"""Fleets with more members than gossip takes, for the tests and the soak."""

from perdure import Actor
from perdure.cluster import Gossiper, StartMemberFailed
from perdure.testkit import Fleet


class Overfull(Fleet):
    """`hosts` has the name of each node that has ever hosted an actor."""

    def __init__(self, count, seed=0):
        hosts = self.hosts = set()

        class Echo(Actor):
            def __init__(self, identity):
                pass

            def receive(self, message):
                hosts.add(self.system.cluster.core.config.member_name)
                self.reply(message)

        names = ["n%02d" % number for number in range(count)]
        super().__init__(names, seed, kinds={"echo": Echo}, flash_blocks=0)

    def join(self, count, seeds):
        """Adds `count` nodes, which are given the names in `seeds` in turn."""
        return [
            self.add("x%02d" % number, seeds=[seeds[number % len(seeds)]])
            for number in range(count)
        ]

    def join_apart(self, count):
        """Adds `count` nodes behind a partition, where they form their own cluster."""
        apart = ["x%02d" % number for number in range(count)]
        self.network.partition([node.name for node in self.nodes], apart)
        return [self.add(name, seeds=["n00", "x00"]) for name in apart]

    def work(self, ms, askers):
        for step in range(ms // 100):
            node = askers[step % len(askers)]
            if node.cluster.core.mode:
                node.cluster.request("echo", str(step), 0)
            self.run_for(100)

    def refused(self):
        """The nodes whose start has failed, for the right reason."""
        nodes = []
        for node in self.nodes:
            try:
                node.started.poll()
            except StartMemberFailed as error:
                assert "the cluster has its %d members" % Gossiper.max_members in str(
                    error
                )
                nodes.append(node)
        return nodes

    def members(self):
        """Asserts that exactly as many run as may, with one view, and no actor twice."""
        self.settle()
        running = [node for node in self.running() if node.cluster.core.mode]
        assert len(running) == Gossiper.max_members
        active = [key for node in self.nodes for key in node.activations()]
        assert len(active) == len(set(active))
        return running
