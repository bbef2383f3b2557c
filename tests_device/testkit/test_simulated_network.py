from perdure import ActorSystem
from perdure.testkit import SimulatedNetwork, VirtualToolbox


def plugged_in(network, address):
    transport = network.transport(address)
    transport.queue_size = 10_000
    transport.open(ActorSystem(VirtualToolbox()))
    return transport


def received(transport):
    numbers = []
    while True:
        arrival = transport.receive()
        if arrival is None:
            return numbers
        numbers.append(int(arrival[0]))


def outcome(count=500, **faults):
    network = SimulatedNetwork(**faults)
    a, b = plugged_in(network, "a"), plugged_in(network, "b")
    for number in range(count):
        a.send("b", b"%d" % number)
        network.advance(5)
    network.advance(1000)
    return received(b)


def test_each_fault_happens_about_as_often_as_asked_and_no_other():
    everything = list(range(500))
    assert outcome() == everything
    lossy = outcome(loss=0.2)
    assert 370 < len(lossy) < 430 and lossy == sorted(set(lossy))
    repeated = outcome(duplication=0.2)
    assert 570 < len(repeated) < 630 and sorted(set(repeated)) == everything
    shuffled = outcome(reordering=0.2)
    assert shuffled != everything == sorted(shuffled)


def test_one_seed_gives_one_run_on_every_interpreter():
    faults = {"count": 10, "loss": 0.3, "duplication": 0.3, "reordering": 0.3}
    assert outcome(seed=1, **faults) == [0, 2, 3, 4, 5, 8, 7]
    assert outcome(seed=2, **faults) != outcome(seed=1, **faults)


def test_a_frame_takes_its_delay():
    network = SimulatedNetwork(delay_ms=(7, 7))
    a, b = plugged_in(network, "a"), plugged_in(network, "b")
    a.send("b", b"1")
    assert (network.next_ms(), network.advance(6), network.advance(1)) == (7, [], [b])
    assert b.receive() == (b"1", "a") and network.next_ms() is None


def test_a_cut_is_one_way_and_a_partition_both_until_healed():
    network = SimulatedNetwork()
    a, b = plugged_in(network, "a"), plugged_in(network, "b")

    def exchange():
        a.send("b", b"1")
        b.send("a", b"2")
        network.advance(10)
        return received(b) + received(a)

    network.cut("a", ["b", "c"])
    assert exchange() == [2]
    network.partition(["a"], "b")
    assert exchange() == []
    network.heal()
    assert exchange() == [1, 2]
    assert (a.frames_sent, a.bytes_sent) == (3, 3)


def test_a_new_transport_replaces_the_old_and_a_full_queue_loses_frames():
    network = SimulatedNetwork(delay_ms=(1, 1))
    a, old, new = [plugged_in(network, address) for address in "abb"]
    new.queue_size = 2
    old.send("a", b"0")
    old.close()
    for frame in b"1", b"2", b"3":
        a.send("b", frame)
    network.advance(1)
    assert (received(a), received(old), received(new)) == ([], [], [1, 2])
