"""Version 1 on the wire. Fleets upgrade a board at a time, so these never change."""

from binascii import hexlify, unhexlify

from perdure import Actor, ActorSystem, PoisonPill, Terminated
from perdure.remote import RemoteExtensionId, Transport
from perdure.testkit import Probe, VirtualToolbox

KEY = bytes(range(16))
# Who sent it, and the frame. "a" does what `first_steps` says, and "b" answers.
CONVERSATION = (
    (
        "a",
        "01 01 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 0000000000000000 0000000000000001 "
        "273178502f863225e0a43ae154feb848",
    ),
    (
        "a",
        "01 01 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 0000000000000000 0000000000000002 "
        "4394e5701f5c53ea03103d80bcf42ea4",
    ),
    (
        "b",
        "01 00 b1b1b1b1b1b1b1b1 b2b2b2b2b2b2b2b2 a2a2a2a2a2a2a2a2 0000000000000000 "
        "d13de524938d7488cd81cc8e7af5fcf1",
    ),
    (
        "b",
        "01 00 b1b1b1b1b1b1b1b1 b2b2b2b2b2b2b2b2 a2a2a2a2a2a2a2a2 0000000000000000 "
        "d13de524938d7488cd81cc8e7af5fcf1",
    ),
    (
        "a",
        "01 03 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 b2b2b2b2b2b2b2b2 0000000000000003 "
        "62656174 "
        "d68b6c628ff560b6f7c189f51eaacdf7",
    ),
    (
        "a",
        "01 01 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 b2b2b2b2b2b2b2b2 0000000000000004 "
        "07bf35cc9b36224d918d99e1ed1354b4",
    ),
    (
        "b",
        "01 02 b1b1b1b1b1b1b1b1 b2b2b2b2b2b2b2b2 a2a2a2a2a2a2a2a2 0000000000000001 "
        "000000000000 "
        "cfd2edaa879e400190c0002fc8d36392",
    ),
    (
        "a",
        "01 02 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 b2b2b2b2b2b2b2b2 0000000000000005 "
        "00000000000002060000012f76616c7665f600060a00052f76616c7665003fa3a3a3a3a3 "
        "a3a3a3646f70656e00020a00012f78003fa4a4a4a4a4a4a4a4f600060000182f76616c76 "
        "65d81b836001a1667369676e616c6a506f69736f6e50696c6c "
        "6006473c53465466f00ee85cc78d6825",
    ),
    (
        "b",
        "01 02 b1b1b1b1b1b1b1b1 b2b2b2b2b2b2b2b2 a2a2a2a2a2a2a2a2 0000000000000002 "
        "00000001000001090000203fa4a4a4a4a4a4a4a4781e6861732073746f707065642c206f "
        "72206973206e6f74206578706f73656400090a001e3fa3a3a3a3a3a3a3a30023b3b3b3b3 "
        "b3b3b3b3d9f47082646f70656ed81b836001a1637265664a0023b3b3b3b3b3b3b3b30406 "
        "0000012f76616c7665f6 "
        "42d4a8f105d1d8ce2128c2a5fca5aa0c",
    ),
    (
        "a",
        "01 02 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 b2b2b2b2b2b2b2b2 0000000000000006 "
        "000100010000 "
        "19fe07bb870b50483efc1ec78f657679",
    ),
)


class Countable(VirtualToolbox):
    """Its random bytes are a1 a1 ..., then a2 a2 ..., and so on."""

    def __init__(self, name):
        super().__init__(quiet=True)
        self._next = int(name + "0", 16)

    def random_bytes(self, count):
        self._next += 1
        return bytes([self._next]) * count


class End(Transport):
    def __init__(self, name):
        self.address = name
        self.sent, self.inbox = [], []
        self.system = ActorSystem(Countable(name))
        self.remote = self.system.register_extension(
            RemoteExtensionId(self, KEY, cluster_name="farm")
        )
        self.probe = Probe(self.system)

    def send(self, address, frame):
        self.sent.append(frame)

    def receive(self):
        return self.inbox.pop(0) if self.inbox else None

    def play(self, conversation):
        for sender, text in conversation:
            self.system.run_until_idle()
            frame = unhexlify(text.replace(" ", ""))
            if sender == self.address:
                assert hexlify(self.sent.pop(0)) == hexlify(frame)
            else:
                self.inbox.append((frame, sender))
        self.system.run_until_idle()
        assert self.sent == []


class Valve(Actor):
    def receive(self, message):
        self.reply((message, self.ref))


def first_steps():
    a = End("a")
    valve = a.remote.ref("b", "valve")
    a.remote.send_datagram("b", b"beat")
    a.probe.watch(valve)
    a.system.run_until_idle()
    a.asked = valve.ask("open"), a.remote.ref("b", "x").ask(None)
    valve.tell(PoisonPill)
    return a


def answering():
    b = End("b")
    b.remote.expose("valve", b.system.spawn(Valve))
    b.remote.on_datagram = lambda data, address: b.probe.ref.tell(
        (data, address, b.remote.links[address].peer_boot_id)
    )
    return b


def test_the_connecting_end_of_a_link_sends_and_understands_version_1():
    a = first_steps()
    a.play(CONVERSATION)
    said, valve = a.asked[0].poll()
    assert (said, valve.path) == ("open", "b/$b3b3b3b3b3b3b3b3")
    assert str(a.asked[1].exception()) == "b/x has stopped, or is not exposed"
    a.probe.expect(Terminated)
    assert a.remote.dropped == {"replayed": 1}  # The answer to its second hello.


def test_the_end_that_answers_sends_and_understands_version_1():
    b = answering()
    b.play(CONVERSATION)
    b.probe.expect((b"beat", "a", b"\xa1" * 8))
    assert b.remote.dropped == {}
