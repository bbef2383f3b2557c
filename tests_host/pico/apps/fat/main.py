"""Counts on FAT, through a second boot() and a new format."""

import time
import vfs

import rp2

import perdure
from perdure.persistence import PersistentActor


class Counter(PersistentActor):
    persistence_id = "counter"
    snapshot_fields = ("total",)
    total = 0

    def receive_command(self, amount):
        if type(amount) is int:
            self.persist(amount, self.added)

    def receive_recover(self, amount):
        self.total += amount

    def added(self, amount):
        self.total += amount
        print("total", self.total)


class Sectors:
    """The flash in sectors of 512 bytes, the only size that this firmware's FAT has."""

    def __init__(self):
        self.flash, self.block = rp2.Flash(), bytearray(4096)

    def readblocks(self, sector, buffer):
        self.flash.readblocks(0, buffer, sector * 512)

    def writeblocks(self, sector, data):
        for start in range(0, len(data), 512):
            block, at = divmod(sector * 512 + start, 4096)
            self.flash.readblocks(block, self.block)
            self.block[at : at + 512] = data[start : start + 512]
            self.flash.writeblocks(block, self.block)

    def ioctl(self, operation, argument):
        return {4: self.flash.ioctl(4, 0) * 8, 5: 512}.get(operation, 0)


for is_new in (True, False, True):
    if is_new:
        vfs.umount("/")
        vfs.VfsFat.mkfs(Sectors())
        vfs.mount(vfs.VfsFat(Sectors()), "/")
    began = time.ticks_ms()
    system = perdure.boot(journal_kib=64)
    print("booted in", time.ticks_diff(time.ticks_ms(), began), "ms")
    system.spawn(Counter).tell(3)
    system.run_for(500)
    system.shutdown()
system.toolbox.log("a crash", ValueError(7))
with open("/perdure-state/perdure-crashes.jsonl") as file:
    print("crashes kept:", file.read().count("a crash"))
