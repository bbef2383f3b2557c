"""Turns unix MicroPython into an RP2, an ESP32 or an unknown board, for one test.

Real LittleFS or FAT is mounted at / on simulated flash, as the port's boot script
would, beside stand-ins for `rp2.Flash` and `esp32.Partition` that follow
ports/rp2/rp2_flash.c and ports/esp32/esp32_partition.c.
"""

import builtins
import os
import sys
import vfs

from perdure.device import local_flash, startup
from perdure.testkit.nor_flash import SimulatedFlash
from support.checks import temporary_folder

BLOCK = 4096
FOLDER = "/perdure-journal"
PORTS = ("rp2", "esp32")
_EIO = 5
_IMAGES = {}


class _Window:
    """Part of the chip, until the next restart.

    Files that were open at a power cut flush when they are collected. The RAM of a
    real board is gone by then, so those writes must not arrive.
    """

    def __init__(self, board, first, count):
        self._board = board
        self._life = board.life
        self._first = first
        self._count = count

    def _check(self, block, offset, length):
        pass

    def readblocks(self, block, buffer, offset=0):
        if self._life != self._board.life:
            return -_EIO
        self._check(block, offset, len(buffer))
        self._board.chip.readblocks(self._first + block, buffer, offset)

    def writeblocks(self, block, data, offset=None):
        if self._life != self._board.life:
            return -_EIO
        self._check(block, offset or 0, len(data))
        self._board.chip.writeblocks(self._first + block, data, offset)

    def ioctl(self, operation, argument):
        if self._life != self._board.life:
            return -_EIO
        if operation == 4:
            return self._count
        if operation == 6:
            self._check(argument, 0, BLOCK)
            return self._board.erase_error or self._board.chip.ioctl(
                6, self._first + argument
            )
        return self._board.chip.ioctl(operation, argument)


class _Partition(_Window):
    def __init__(self, board, label, first, count):
        super().__init__(board, first, count)
        self.label = label

    def _check(self, block, offset, length):
        if not 0 <= block * BLOCK + offset <= self._count * BLOCK - length:
            raise OSError(-0x104, "ESP_ERR_INVALID_SIZE")

    def info(self):
        encrypted = self.label in self._board.encrypted
        return (
            1,
            0x81,
            self._first * BLOCK,
            self._count * BLOCK,
            self.label,
            encrypted,
        )


class _SmallSectors:
    """A partition found with `block_size=512`, as an ESP32's boot script finds "ffat".

    A write reads, erases and writes again each erase block that it touches.
    """

    def __init__(self, partition):
        self._partition = partition

    def readblocks(self, sector, buffer):
        return self._partition.readblocks(0, buffer, sector * 512)

    def writeblocks(self, sector, data):
        if self._partition.ioctl(4, 0) < 0:
            return -_EIO  # From a finaliser, which may not allocate.
        start, end = sector * 512, sector * 512 + len(data)
        for block in range(start // BLOCK, (end - 1) // BLOCK + 1):
            cache, at = bytearray(BLOCK), block * BLOCK
            if self._partition.readblocks(block, cache):
                return -_EIO
            first, last = max(start, at), min(end, at + BLOCK)
            cache[first - at : last - at] = data[first - start : last - start]
            self._partition.writeblocks(block, cache)

    def ioctl(self, operation, argument):
        if operation == 4:
            return self._partition.ioctl(4, 0) * 8
        return {5: 512, 6: -22}.get(operation, 0)


class _Rp2Module:
    def __init__(self, flash):
        self._window = flash

    def Flash(self):
        return self._window


class _Esp32Module:
    TYPE_APP = 0
    TYPE_DATA = 1

    def __init__(self, partitions):
        self.Partition = self
        self._partitions = partitions

    def find(self, type=0, subtype=0xFF, label=None, block_size=BLOCK):
        if type != self.TYPE_DATA:
            return []
        return [each for each in self._partitions if label in (None, each.label)]


class SimulatedBoard:
    """A context manager. `printed` collects what is printed meanwhile.

    `fat` is True for sectors of 4,096 bytes, or "ffat" for an ESP32's of 512.
    """

    def __init__(self, port, blocks=64, partition_blocks=0, fat=False, seed=0):
        self.port = port
        self.blocks = blocks
        self.partition_blocks = partition_blocks
        self.has_partition = partition_blocks > 0
        self.encrypted = ()
        self.erase_error = 0
        self.life = 0
        self.printed = []
        self._latest_files = []
        self._fat = fat
        self._seed = seed

    def __enter__(self):
        self._temporary = temporary_folder()
        folder = self._temporary.__enter__()
        self._file = open(folder + "/flash", "w+b")
        self._saved = open(folder + "/saved", "w+b")
        self.chip = SimulatedFlash(
            self.blocks + self.partition_blocks,
            seed=self._seed,
            file=self._file,
            chip="rp2" if self.port == "rp2" else "esp32",
        )
        self._leave_host()
        self._open, self._print = builtins.open, builtins.print
        builtins.open = self._open_and_remember
        builtins.print = lambda *words, **_: self.printed.append(
            " ".join(str(word) for word in words)
        )
        self.format()
        return self

    def __exit__(self, *exception):
        self._lose_ram()
        builtins.open, builtins.print = self._open, self._print
        self._return_to_host()
        self._file.close()
        self._saved.close()
        self._temporary.__exit__(None, None, None)
        assert self.chip.stray_bytes == 0

    def format(self):
        flash = _Window(self, 0, self.blocks)
        if self._fat:
            vfs.VfsFat.mkfs(self._sectors_of(flash))
        else:
            vfs.VfsLfs2.mkfs(flash, progsize=256 if self.port == "rp2" else 32)
        self.restart()

    def restart(self, marginal=None):
        """Lose RAM and mount again. Unlike a Pico, never format what fails to mount."""
        self._lose_ram()
        self.chip.power_on(marginal)
        label = "ffat" if self._fat == "ffat" else "vfs"
        self.flash = _Partition(self, label, 0, self.blocks)
        if self.port == "rp2":
            self.flash = _Window(self, 0, self.blocks)
            sys.modules["rp2"] = _Rp2Module(self.flash)
        elif self.port == "esp32":
            self.partition = _Partition(
                self, "perdure", self.blocks, self.partition_blocks
            )
            table = [self.flash] + ([self.partition] if self.has_partition else [])
            sys.modules["esp32"] = _Esp32Module(table)
        if self._fat:
            filesystem = vfs.VfsFat(self._sectors_of(self.flash))
        else:
            progsize = 256 if self.port == "rp2" else 32
            filesystem = vfs.VfsLfs2(self.flash, progsize=progsize)
        vfs.mount(filesystem, "/")
        os.chdir(self._working_folder)

    def make_journal(self):
        """As after a first boot with a 64 KiB journal, which is slow and so done once."""
        kind = self.port, self.blocks
        self._file.seek(0)
        if kind in _IMAGES:
            for used in _IMAGES[kind]:
                self._file.write(used + b"\xff" * (BLOCK - len(used)))
        else:
            __import__("perdure").boot(journal_kib=64)
            self._file.seek(0)
            blocks = (self._file.read(BLOCK) for _ in range(self.blocks))
            _IMAGES[kind] = [block.rstrip(b"\xff") for block in blocks]
        self.restart()
        del self.printed[:]

    def save(self):
        _copy(self._file, self._saved)

    def go_back(self):
        """Restart with the flash as it was at `save()`."""
        _copy(self._saved, self._file)
        self.chip._marginal = []
        self.restart()

    def writes(self):
        return self.chip.programs + self.chip.erases

    def _sectors_of(self, flash):
        return _SmallSectors(flash) if self._fat == "ffat" else flash

    def _open_and_remember(self, *arguments):
        file = self._open(*arguments)
        self._latest_files = self._latest_files[-3:] + [file]
        return file

    def _lose_ram(self):
        self.life += 1
        while self._latest_files:
            try:
                # Or else its finaliser prints the error.
                self._latest_files.pop().close()
            except OSError:
                pass
        for name in PORTS:
            sys.modules.pop(name, None)
        startup._system = startup._settings = startup._station = None
        startup._engine = startup._stores = None
        local_flash._region = None  # So that closing does not reach the flash.
        local_flash.close()
        for _, path in vfs.mount():
            if path in ("/", "/perdure-state"):
                vfs.umount(path)

    def _leave_host(self):
        # The library is still imported from the host, so its folders stay mounted.
        self._working_folder = os.getcwd()
        # A mounted folder serves imports by absolute path only.
        self._search_path = list(sys.path)
        sys.path[:] = [_absolute(path) for path in sys.path]
        for name, module in sys.modules.items():
            if name.startswith("perdure") and "__path__" in module.__dict__:
                module.__path__ = _absolute(module.__path__)
        paths = [self._working_folder] + [p for p in sys.path if p.startswith("/")]
        self._host = vfs.mount()[0][0]
        self._host_folders = set("/" + path.split("/")[1] for path in paths)
        vfs.umount("/")
        for folder in self._host_folders:
            vfs.mount(vfs.VfsPosix(folder), folder)

    def _return_to_host(self):
        for folder in self._host_folders:
            vfs.umount(folder)
        vfs.mount(self._host, "/")
        sys.path[:] = self._search_path
        os.chdir(self._working_folder)


def _absolute(path):
    return path if path[:1] == "/" or path == ".frozen" else os.getcwd() + "/" + path


def _copy(source, target):
    source.seek(0)
    target.seek(0)
    buffer = bytearray(BLOCK)
    while source.readinto(buffer):
        target.write(buffer)


def read_file(path):
    with open(path, "rb") as file:
        return file.read()


def write_file(path, data):
    with open(path, "wb") as file:
        file.write(data)


def fill_filesystem(byte=b"u", prefix="/fill"):
    """Take every free block with one-block files, and return their paths."""
    paths = []
    while True:
        path = "%s%d" % (prefix, len(paths))
        try:
            write_file(path, byte * BLOCK)
        except OSError:
            return paths
        paths.append(path)
