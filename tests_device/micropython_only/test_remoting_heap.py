import gc

from support.remoting import Lab


def test_the_heap_is_flat_over_asks_watches_losses_and_reboots():
    lab = Lab(1, loss=0.1, duplication=0.1)
    a = lab.boot("a")

    def heap_after(boots):
        for _ in range(boots):
            # Always keep the last host alive, since a stale pointer on the stack may do
            # so.
            b = lab.last_host = lab.boot("b")
            lab.run_for(1000)
            a.probe.watch(a.ref("b", "echo"))
            for number in range(10):
                assert lab.wait(a.ref("b", "echo").ask(number, 20_000)) == number
            a.ref("b", "probe").ask("never answered", 50)
            a.remote.send_datagram("nobody %d" % lab.boots, bytes(100))
            b.transport.close()
            lab.run_for(15_000)
            del a.toolbox.logged[:]
            a.probe.take()
            a.dead.take()
        lab.run_for(61_000)
        gc.collect()
        return gc.mem_alloc()

    def lowest_heap(boots):
        # Expired asks are pruned now and then, so the lowest points are compared.
        return min([heap_after(1) for _ in range(boots)])

    heap_after(10)
    # A leak grows the heap in both intervals. A stray word that the collector takes for
    # a pointer keeps one host alive, which shows in only one.
    lows = [lowest_heap(12)]
    for _ in range(2):
        heap_after(70)
        lows.append(lowest_heap(36))
    # A leak of one 16-byte block at each boot would exceed this.
    assert min(lows[1] - lows[0], lows[2] - lows[1]) < 1100


def test_sending_a_datagram_copies_it_once():
    lab = Lab()
    a, b = lab.pair()
    data = bytes(1150)
    a.remote.send_datagram("b", data)
    lab.run_for(50)
    gc.collect()
    before = gc.mem_alloc()
    a.remote.send_datagram("b", data)
    assert 1200 < gc.mem_alloc() - before < 2400
    lab.run_for(50)
    assert [arrival[0] for arrival in b.datagrams] == [data, data]
