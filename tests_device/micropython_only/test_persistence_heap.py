import gc
import sys

from perdure.flash.blocks import Blocks
from perdure.flash.regions import FileRegion
from perdure.persistence import Outbox
from perdure.testkit import SimulatedFlash
from support.checks import temporary_folder
from support.persistence import Tally, new_rig, records, tally

# Objects are twice the size on the 64-bit unix port.
SCALE = 2 if sys.maxsize > 2**32 else 1


def used():
    gc.collect()
    return gc.mem_alloc()


def append(rig, first, last, name="p"):
    for start in range(first, last + 1, 100):
        rig.wait(rig.journal.store.write_messages(records(start, start + 99, name)))


def forgetful(rig):
    """Returns the heap in use, after clearing the test kit's records of calls."""
    del rig.journal.calls[:], rig.snapshots.calls[:], rig.toolbox.logged[:]
    return used()


def recovery_peak(rig, name, count):
    class Sampling(Tally):
        def receive_recover(self, event):
            self.count += 1
            if self.count % (count // 50 + 1) == 0:
                peak[0] = max(peak[0], forgetful(rig))

    peak = [0]
    rig.reboot()
    before = forgetful(rig)
    assert rig.ask(rig.spawn(lambda: Sampling(None, name)), "count") == count
    return peak[0] - before


def test_recovering_20000_events_takes_the_heap_of_2000():
    rig = new_rig(flash=SimulatedFlash(128))
    append(rig, 1, 2000, "short")
    append(rig, 1, 20_000, "long")
    recovery_peak(rig, "short", 2000)  # Loads the code.
    short, long = recovery_peak(rig, "short", 2000), recovery_peak(rig, "long", 20_000)
    assert 0 < short < 16_384 * SCALE and abs(long - short) <= 2048


def test_an_outbox_10000_events_behind_holds_little_more_than_an_idle_one():
    def held(name):
        rig.reboot()
        rig.wait(rig.journal.replay_messages("p", 1, 1, 1))
        before = forgetful(rig)
        rig.spawn(lambda: Outbox(name, "/user/away"))
        rig.system.run_for(60_000)
        return forgetful(rig) - before

    rig = new_rig(flash=SimulatedFlash(64))
    append(rig, 1, 10_000)
    held("idle"), held("p")  # Loads the code.
    idle, behind = held("idle"), held("p")
    assert idle < behind < idle + 2000 * SCALE


def test_persisting_with_retention_and_restarts_leaks_nothing():
    def run(rounds):
        for _ in range(rounds):
            for number in range(25):
                ref.tell(number)
            ref.tell(lambda actor: 1 // 0)
            rig.system.run_for(100)
        return forgetful(rig)

    rig = new_rig()
    ref = tally(rig, 10, 2)
    settled = run(100)
    assert run(100) - settled <= 256 * SCALE
    assert rig.ask(ref, "count") == 5000


def test_a_file_region_erases_in_a_heap_with_only_small_holes():
    with temporary_folder() as folder:
        region = FileRegion(folder + "/j", 2)
        region.writeblocks(1, b"\0", 4095)
        gc.collect()
        pieces, last = [None] * (gc.mem_free() // 1000), bytearray(1)
        try:
            for at in range(len(pieces)):
                pieces[at] = bytearray(1000)
        except MemoryError:
            for at in range(0, len(pieces), 4):
                pieces[at] = None
        region.ioctl(6, 1)
        pieces.clear()
        region.readblocks(1, last, 4095)
        region.close()
        assert last == b"\xff"


def test_scanning_a_block_leaves_less_than_half_its_size_in_garbage():
    class Erased:
        def ioctl(self, operation, argument):
            return {4: 1, 5: 4096}[operation]

        def readblocks(self, block, buffer, offset):
            for at in range(len(buffer)):
                buffer[at] = 0xFF

    blocks = Blocks(Erased(), 256)
    for scan in blocks.is_blank, blocks.fingerprint:
        before = used()
        assert scan(0)
        assert gc.mem_alloc() - before < 2048
