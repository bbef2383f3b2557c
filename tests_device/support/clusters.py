"""Actors, fleets and a hand-driven provider for the cluster's tests."""

from perdure import Actor, ActorSystem
from perdure.cluster import (
    ClusterEvent,
    ClusterExtensionConfig,
    ClusterExtensionId,
    ClusterProvider,
    ClusterTopology,
    Member,
)
from perdure.cluster.identity_lookup import rendezvous
from perdure.remote import RemoteExtensionId
from perdure.testkit import Fleet, Probe, SimulatedNetwork, VirtualToolbox

KEY = b"sixteen bytes ok"


class Tally(Actor):
    """Adds up numbers, and notes all that happens to it in `seen`."""

    def __init__(self, identity, seen):
        self.identity = identity
        self.seen = seen
        self.total = 0

    def note(self, what):
        self.seen.append((self.system.cluster.core.config.member_name, what))

    def pre_start(self):
        self.note("start " + self.identity)

    def post_stop(self):
        self.note("stop " + self.identity)

    def receive(self, message):
        self.note(message)
        if type(message) is int:
            self.total += message
            self.reply(self.total)
        elif message == "where":
            self.reply(self.system.cluster.core.config.member_name)
        elif message == "stop":
            self.reply("bye")
            self.stop()
        elif message == "raise":
            raise ValueError("as asked")
        elif message == "object":
            self.reply(object())
        elif message[0] == "echo":
            self.reply(message[1])
        elif message[0] == "after":
            self.start_timer(len(self.seen), ("wake", self.sender), message[1])
        elif message[0] == "wake":
            message[1].tell("late")


def new_fleet(names="abc", seed=0, settle=True, **options):
    """`fleet.seen` has what its tallies noted. Clocks are exact, and flash is absent."""
    seen = []
    options.setdefault("kinds", {"tally": lambda identity: Tally(identity, seen)})
    options.setdefault("flash_blocks", 0)
    fleet = Fleet(list(names), seed, drift_ppm=0, **options)
    fleet.seen = seen
    if settle:
        fleet.settle()
    return fleet


def ask(fleet, name, identity, message, kind="tally", **options):
    return fleet.wait(fleet[name].cluster.request(kind, identity, message, **options))


def owned_by(name, names="abc", kind="tally", then=None):
    """An identity that `name` owns among `names`. If `then` is (owner, other names),
    the identity must also belong to that owner among those names."""
    for number in range(1000):
        identity = "id%d" % number
        if rendezvous(kind, identity, list(names)) == name:
            if not then or rendezvous(kind, identity, list(then[1])) == then[0]:
                return identity
    raise AssertionError("no such identity")


def listen(system, cls=ClusterEvent):
    probe = Probe(system)
    system.event_stream.subscribe(probe.ref, cls)
    return probe


def logged(node, text):
    return [line for line in node.toolbox.logged if text in line]


def hosts(fleet, identity, kind="tally"):
    return [n.name for n in fleet.nodes if (kind, identity) in n.activations()]


def member(name, boot=1, kinds=("tally",), address=None):
    return Member(name, "%s#%08x" % (name, boot), address or name, list(kinds))


class Part:
    """Stands in for the gossiper or pub/sub, and notes its calls in `calls`."""

    def __init__(self, name, calls, on_start=None):
        self.name, self.calls, self.on_start = name, calls, on_start

    def start(self):
        self.calls.append("start " + self.name)
        if self.on_start:
            self.on_start()

    def stop(self, *graceful):
        self.calls.append("stop " + self.name)

    def set(self, key, value):
        pass

    def renew_soon(self):
        pass


class HandProvider(ClusterProvider):
    """A provider without gossip, driven by the test. `cues` maps a method's name to a
    function that is called last and gives the method's result."""

    def __init__(self, **cues):
        self.calls = []
        self.cues = cues

    def _called(self, method, note):
        self.calls.append(note)
        return self.cues[method]() if method in self.cues else None

    def start_member(self):
        self.show()
        return self._called("start_member", "start provider")

    def start_client(self):
        return self._called("start_client", "start provider as client")

    def shutdown(self, graceful):
        return self._called("shutdown", "stop provider, graceful %s" % graceful)

    def show(self, *others):
        own = [self.core.member] if self.core.member else []
        self.core.on_topology(ClusterTopology(own + list(others)))


class Solo:
    """One system, not yet started, whose views the test makes up."""

    def __init__(self, provider=None, remoting=True, parts=(), **settings):
        self.toolbox = VirtualToolbox(quiet=True)
        self.system = ActorSystem(self.toolbox)
        self.transport = SimulatedNetwork().transport("here")
        if remoting:
            self.remote = self.system.register_extension(
                RemoteExtensionId(self.transport, key=KEY)
            )
        self.seen = []
        settings.setdefault("kinds", {"tally": lambda name: Tally(name, self.seen)})
        config = ClusterExtensionConfig("farm", "a", **settings)
        self.provider = provider or HandProvider()
        self.cluster = self.system.cluster = self.system.register_extension(
            ClusterExtensionId(config, self.provider, *parts)
        )
        self.core = self.cluster.core
        self.probe = listen(self.system)

    def events(self):
        return [type(event).__name__ for event in self.probe.take()]

    def ask(self, identity, message, kind="tally"):
        future = self.cluster.request(kind, identity, message)
        self.system.run_for(300)
        return future.poll()


def raiser(error):
    def fail(*arguments):
        raise error

    return fail
