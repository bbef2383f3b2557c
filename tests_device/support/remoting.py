"""Systems with remoting on a simulated network."""

from perdure import PENDING, Actor, ActorSystem, DeadLetter
from perdure.remote import RemoteExtensionId
from perdure.testkit import Probe, SimulatedNetwork, VirtualToolbox

KEY = b"sixteen byte key"


class Echo(Actor):
    def receive(self, message):
        self.reply(message)


class Host:
    """One boot of a node. It exposes `probe` as "probe", and an `Echo` as "echo"."""

    def __init__(self, lab, address, key=KEY, **settings):
        lab.boots += 1
        self.toolbox = VirtualToolbox(lab.boots, quiet=True)
        self.system = ActorSystem(self.toolbox)
        self.transport = lab.transport(address)
        self.remote = self.system.register_extension(
            RemoteExtensionId(self.transport, key, **settings)
        )
        self.probe = Probe(self.system)
        self.echo = self.system.spawn(Echo)
        self.dead = Probe(self.system)
        self.system.event_stream.subscribe(self.dead.ref, DeadLetter)
        self.remote.expose("probe", self.probe.ref)
        self.remote.expose("echo", self.echo)
        self.ref = self.remote.ref
        self.datagrams = []
        self.remote.on_datagram = self.note_datagram

    def note_datagram(self, data, address):
        self.datagrams.append((data, address, self.remote.links[address].peer_boot_id))

    def dead_letters(self):
        return [letter.message for letter in self.dead.take()]

    def has_logged(self, text):
        return any(text in line for line in self.toolbox.logged)


class Lab(SimulatedNetwork):
    boots = 0

    def boot(self, address, **settings):
        return Host(self, address, **settings)

    def pair(self, **settings):
        return self.boot("a", **settings), self.boot("b", **settings)

    def record(self):
        """A list that fills with each (source, destination, frame) from now on."""
        recording = []
        self.tap = lambda *sent: recording.append(sent)
        return recording

    def replay(self, recording):
        for source, destination, frame in list(recording):
            self.inject(source, destination, frame)
            self.run_for(10)

    def wait(self, future):
        for _ in range(3000):
            if future.poll() is not PENDING:
                break
            self.run_for(10)
        return future.poll()
