"""Actors that tests can steer and observe."""

from perdure import Actor, ActorSystem, Terminated
from perdure.testkit import Probe, VirtualToolbox


def new_system(seed=0):
    return ActorSystem(VirtualToolbox(seed, quiet=True))


class Puppet(Actor):
    """Raises an exception, runs a function on itself, and notes anything else."""

    def __init__(self, seen, strategy=None):
        self.seen = seen
        self.supervisor_strategy = strategy

    def receive(self, message):
        if isinstance(message, BaseException):
            raise message
        elif isinstance(message, Terminated):
            self.seen.append("terminated " + message.ref.path)
        elif callable(message):
            message(self)
        else:
            self.seen.append(message)


class Traced(Puppet):
    """Notes its hooks too, under its name."""

    def __init__(self, seen, name, strategy=None):
        super().__init__(seen, strategy)
        self.name = name
        seen.append(name + " new")

    def pre_start(self):
        self.seen.append(self.name + " pre_start")

    def post_stop(self):
        self.seen.append(self.name + " post_stop")

    def pre_restart(self, error):
        self.seen.append(self.name + " pre_restart")
        super().pre_restart(error)

    def post_restart(self, error):
        self.seen.append(self.name + " post_restart")
        super().post_restart(error)


def puppet(system, name=None, strategy=None, mailbox_size=1024):
    seen = []
    ref = system.spawn(lambda: Puppet(seen, strategy), name, mailbox_size)
    system.run_until_idle()
    return ref, seen


def inside(system, ref, function):
    """What `function(actor)` returns when the puppet runs it."""
    results = []
    ref.tell(lambda actor: results.append(function(actor)))
    system.run_until_idle()
    assert results, system.toolbox.logged
    return results[0]


def child_of(system, parent, factory, name=None):
    return inside(system, parent, lambda actor: actor.spawn(factory, name))


def tell_all(system, ref, *messages):
    for message in messages:
        ref.tell(message)
    system.run_until_idle()


def subscriber(system, cls):
    probe = Probe(system)
    system.event_stream.subscribe(probe.ref, cls)
    return probe


def is_stopped(system, ref):
    system.run_until_idle()
    return system.find(ref.path) is not ref


def drain(seen):
    taken = seen[:]
    del seen[:]
    return taken
