"""Version 2 on the wire. Fleets upgrade a board at a time, so these never change.

The frames were sealed with `hmac` and `cryptography` alone.
"""

from binascii import hexlify, unhexlify

from perdure import Actor, ActorSystem, PoisonPill, Terminated
from perdure.remote import RemoteExtensionId, Transport
from perdure.testkit import Probe, VirtualToolbox

KEY = bytes(range(16))
# Who sent it, the frame, and its body in plain. "a" does what `first_steps` says, and
# "b" answers.
CONVERSATION = (
    (
        "a",
        "02 01 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 0000000000000000 000000000001 "
        "aaa3bc18e1c02369e5b89990eebc4fee "
        "07d357ea5bdbb436e366705c5cfbfabf",
        "",
    ),
    (
        "a",
        "02 01 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 0000000000000000 000000000002 "
        "2b0e020dd4762cde62f29b06048f6dab "
        "2531f12dde4e257a7e96f175c715600c",
        "",
    ),
    (
        "b",
        "02 00 b1b1b1b1b1b1b1b1 b2b2b2b2b2b2b2b2 a2a2a2a2a2a2a2a2 000000000000 "
        "d6cc9c16c44017eebbf80cd07c814c63 "
        "ae9c1cc73fcd75c049ef30402f67adb6",
        "",
    ),
    (
        "b",
        "02 00 b1b1b1b1b1b1b1b1 b2b2b2b2b2b2b2b2 a2a2a2a2a2a2a2a2 000000000000 "
        "d6cc9c16c44017eebbf80cd07c814c63 "
        "ae9c1cc73fcd75c049ef30402f67adb6",
        "",
    ),
    (
        "a",
        "02 03 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 b2b2b2b2b2b2b2b2 000000000003 "
        "33706035661fdb4906547ca80dd08225 "
        "20d619e5c92fd8cdd216a27504cfcdc7",
        "62656174",
    ),
    (
        "a",
        "02 01 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 b2b2b2b2b2b2b2b2 000000000004 "
        "065d5f0e758c7d03790c11dfd7167d51 "
        "ed8680a11631b21c362963893ff68d6f",
        "",
    ),
    (
        "b",
        "02 02 b1b1b1b1b1b1b1b1 b2b2b2b2b2b2b2b2 a2a2a2a2a2a2a2a2 000000000001 "
        "ee78437eba76a30f5b1a04bdb2a62ce7 "
        "36c008b1cae3014fc62f16e0be0b49fc",
        "000000000000",
    ),
    (
        "a",
        "02 02 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 b2b2b2b2b2b2b2b2 000000000005 "
        "a5f111252b40be3820e5db2b7794b0ddf896317f6d9a0d65a955c716614f452d "
        "f10d8371a32c0dd53b108291b17bf7a2388cc419226d4ba957adbf24a0892c37 "
        "31111a266e165383f2c490a825b58eb7a2bc8e1468f636ca64c3ed79affe224e "
        "40d940fc726347a0ee3d564d9d9f726d "
        "30cd74670b3c6b59c9a69c74b05b017e",
        "00000000000002060000012f76616c7665f600060a00052f76616c7665003fa3 "
        "a3a3a3a3a3a3a3646f70656e00020a00012f78003fa4a4a4a4a4a4a4a4f60006 "
        "0000182f76616c7665d81b836001a1667369676e616c6a506f69736f6e50696c "
        "6c",
    ),
    (
        "b",
        "02 02 b1b1b1b1b1b1b1b1 b2b2b2b2b2b2b2b2 a2a2a2a2a2a2a2a2 000000000002 "
        "6310eff1793fcb2b2440bcc8081179d95d391da6b70f0e7c1237cb79bbf881b6 "
        "b070f2ea52e7cb5fc4bc99d947de7045732860b59ed131162fe73ce1275f4142 "
        "fafdf036b2fd4e327ef427a668a3e327fa9134f11c306d76ace6e124b5af6866 "
        "1cac1bd1ea935d670d2ed5a8ed0bbbcc768fa030f513e6a2fb858e27ac7dd09a "
        "13075a25be43e1fd1d749157ba7ea6fb",
        "00000001000001090000203fa4a4a4a4a4a4a4a4781e6861732073746f707065 "
        "642c206f72206973206e6f74206578706f73656400090a001e3fa3a3a3a3a3a3 "
        "a3a30023b3b3b3b3b3b3b3b3d9f47082646f70656ed81b836001a1637265664a "
        "0023b3b3b3b3b3b3b3b304060000012f76616c7665f6",
    ),
    (
        "a",
        "02 02 a1a1a1a1a1a1a1a1 a2a2a2a2a2a2a2a2 b2b2b2b2b2b2b2b2 000000000006 "
        "1d5ed187c0eb0681723ba62a1544c17f "
        "b719482e332df915da58914b2026b7d0",
        "000100010000",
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
        for sender, text, _ in conversation:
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


def test_the_connecting_end_of_a_link_sends_and_understands_version_2():
    a = first_steps()
    a.play(CONVERSATION)
    said, valve = a.asked[0].poll()
    assert (said, valve.path) == ("open", "b/$b3b3b3b3b3b3b3b3")
    assert str(a.asked[1].exception()) == "b/x has stopped, or is not exposed"
    a.probe.expect(Terminated)
    assert a.remote.dropped == {"replayed": 1}  # The answer to its second hello.


def test_the_end_that_answers_sends_and_understands_version_2():
    b = answering()
    b.play(CONVERSATION)
    b.probe.expect((b"beat", "a", b"\xa1" * 8))
    assert b.remote.dropped == {}
