"""A NOR flash chip in RAM or in a file, which can lose power, fail and wear out.

This module imports nothing from perdure, so that a virtual board can load it alone.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

TEARS = ("before", "prefix", "suffix", "random", "after")
MARGINAL_TEARS = ("barely", "nearly", "marginal")

_PAGE_SIZE = 256
_PAGE_US = 400
_ERASE_US = 45_000
_EINVAL = 22
_READINGS = ("old", "new", "mixed")


def _number(data: bytes) -> int:
    return int.from_bytes(data, "big")


class PowerCut(BaseException):
    """The power failed. It is no `Exception`, so that `except Exception` cannot catch it."""


class SimulatedFlash:
    """MicroPython's extended block protocol, with the physics of NOR flash.

    Erasing sets a block to 0xFF, and programming only clears bits. `chip` chooses
    what happens to an access that breaks the rules:

    - "strict": ValueError if out of bounds or not aligned to `program_size`.
    - "rp2": nothing is checked. A short program is padded to a whole page with
      whatever follows it in RAM, and bytes out of bounds count as `stray_bytes`.
    - "esp32": any alignment works and bounds raise OSError. Erasing blocks of another
      size than 4,096 bytes *returns* an error code.

    With `file`, an open unbuffered binary file, the bytes live there and not in RAM.
    A file that is too short is extended with erased bytes.

    Counters: `reads`, `bytes_read`, `programs`, `pages_programmed`, `erases`,
    `erase_counts` (by block), `syncs`, and `busy_us`, the time that a typical chip
    would have taken at 0.4 ms a page and 45 ms an erase.
    """

    def __init__(
        self,
        block_count: int,
        block_size: int = 4096,
        program_size: int = 256,
        seed: int = 0,
        file: "Any" = None,
        chip: str = "strict",
    ) -> None:
        if chip not in ("strict", "rp2", "esp32"):
            raise ValueError("chip must be 'strict', 'rp2' or 'esp32', not %r" % chip)
        if min(block_count, block_size, program_size) < 1 or block_size % program_size:
            raise ValueError("a flash needs blocks that are a multiple of program_size")
        self.block_count = block_count
        self.block_size = block_size
        self.program_size = program_size
        self.chip = chip
        self.powered = True
        self.on_cut: "Callable[[], object] | None" = None
        self._random_state = seed % 65_536 + 1
        self._random_carry = seed // 65_536 % 8_000 + 1
        # The armed fault: operations until it happens, its tear, and its error (None for
        # a power cut).
        self._fault: "tuple[int, str, BaseException | None] | None" = None
        self._stuck: "dict[int, int]" = {}
        # For each cut: its address and length, a mask of the cells that it has left
        # marginal, and whether it was erasing them.
        self._marginal: "list[tuple[int, int, int, bool]]" = []
        self._file = file
        self._blocks: "list[bytearray]" = []
        if file is None:
            # One buffer a block: a small heap may have no room for a single large one.
            blank = b"\xff" * block_size
            self._blocks = [bytearray(blank) for _ in range(block_count)]
        else:
            size = block_count * block_size
            for address in range(file.seek(0, 2), size, _PAGE_SIZE):
                file.write(b"\xff" * min(_PAGE_SIZE, size - address))
        self.reset_counters()

    def reset_counters(self) -> None:
        self.reads = self.bytes_read = self.syncs = self.stray_bytes = 0
        self.programs = self.pages_programmed = self.erases = self.busy_us = 0
        self.erase_counts = [0] * self.block_count

    def cut_power(self, after_operations: int, tear: str = "random") -> None:
        """Lose power inside the Nth next program or erase; 1 is the very next.

        `tear` says which of the bits that the operation would change do change: none
        ("before"), the first or last few ("prefix", "suffix"), any ("random") or all
        ("after"). Every access then raises PowerCut until `power_on()`.

        Three more tears leave cells marginal, reading as either 0 or 1: a few, while the
        rest are unchanged ("barely") or changed ("nearly"), or any number up to all
        ("marginal"). Those read anew at each `power_on()`, until they are programmed to 0
        or erased.
        """
        self._arm(after_operations, tear, None)

    def fail(
        self, after_operations: int, error: BaseException, tear: str = "random"
    ) -> None:
        """Like `cut_power`, but raise `error` once and keep the power on."""
        self._arm(after_operations, tear, error)

    def power_on(self, marginal: "str | None" = None) -> None:
        """Restore power, and forget a cut or failure that has not happened yet.

        Marginal cells now read as they did before their cut ("old"), as if it had not
        come ("new") or some of each ("mixed"). By default each cut gets one at random.
        """
        if marginal is not None and marginal not in _READINGS:
            raise ValueError(
                "marginal must be one of %s, not %r" % (_READINGS, marginal)
            )
        self.powered = True
        self._fault = None
        for address, length, cells, erasing in self._marginal:
            reading = marginal or _READINGS[self._random(3)]
            ones = cells if (reading == "new") == erasing else 0
            if reading == "mixed":
                ones = cells & self._pattern(length)
            bits = (_number(self._load(address, length)) | cells) ^ cells | ones
            self._store(address, bits.to_bytes(length, "big"))

    def flip_bit(self, block: int, offset: int, bit: int = 0) -> None:
        address = block * self.block_size + offset
        self._store(address, bytes((self._load(address, 1)[0] ^ 1 << bit,)))

    def wear_out(self, block: int, stuck_at: int = 0) -> None:
        """From now on, silently fail to change the lowest bit of the block's bytes.

        With `stuck_at` 0 erases fail to set it; with 1 programs fail to clear it.
        """
        self._stuck[block] = stuck_at

    def image(self) -> bytes:
        """Every byte of the chip, with or without power, and without counting."""
        if self._file is None:
            return b"".join(bytes(block) for block in self._blocks)
        return self._load(0, self.block_count * self.block_size)

    def load_image(self, image: bytes) -> None:
        size = self.block_count * self.block_size
        if len(image) != size:
            raise ValueError("the image has %d bytes, the chip %d" % (len(image), size))
        self._store(0, image)
        self._marginal = []

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        address = block * self.block_size + offset
        if self._reaches_chip(address, len(buffer)):
            buffer[:] = self._load(address, len(buffer))
        self.reads += 1
        self.bytes_read += len(buffer)

    def writeblocks(self, block: int, data: "Any", offset: "int | None" = None) -> None:
        address = block * self.block_size + (offset or 0)
        if not self._reaches_chip(address, len(data)):
            return
        if self.chip == "strict" and (
            address % self.program_size or len(data) % self.program_size
        ):
            raise ValueError(
                "programming %d bytes at %d is not aligned to %d"
                % (len(data), address, self.program_size)
            )
        if offset is None:
            for index in range(-(-len(data) // self.block_size)):
                self._erase(block + index)
        data = bytes(data)
        if self.chip == "rp2":
            overrun = -(address + len(data)) % _PAGE_SIZE
            data += bytes(self._random(256) for _ in range(overrun))
        pages = (address + len(data) - 1) // _PAGE_SIZE - address // _PAGE_SIZE + 1
        self.programs += 1
        self.pages_programmed += pages
        self.busy_us += pages * _PAGE_US
        old = self._load(address, len(data))
        new = (_number(old) & _number(data)).to_bytes(len(data), "big")
        if self._stuck.get(address // self.block_size) == 1:
            new = bytes(new[i] | old[i] & 1 for i in range(len(new)))
        self._change(address, new, data)

    def ioctl(self, operation: int, argument: int) -> "int | None":
        if not self.powered:
            raise PowerCut()
        if operation == 3:
            self.syncs += 1
        elif operation == 4:
            return self.block_count
        elif operation == 5:
            return self.block_size
        elif operation == 6:
            if self.chip == "esp32" and self.block_size != 4096:
                return -_EINVAL
            self._erase(argument)
        return 0 if 1 <= operation <= 6 else None

    def _erase(self, block: int) -> None:
        address = block * self.block_size
        if not self._reaches_chip(address, self.block_size):
            return
        self.erases += 1
        self.erase_counts[block] += 1
        self.busy_us += _ERASE_US
        if self._stuck.get(block) == 0:
            new = bytes(byte | 0xFE for byte in self._load(address, self.block_size))
        else:
            new = b"\xff" * self.block_size
        self._change(address, new, None)

    def _reaches_chip(self, address: int, length: int) -> bool:
        """Whether an access reaches the chip; raises where this chip would."""
        if not self.powered:
            raise PowerCut()
        if address >= 0 and address + length <= self.block_count * self.block_size:
            return True
        if self.chip == "rp2":
            self.stray_bytes += length
            return False
        if self.chip == "esp32":
            raise OSError(_EINVAL)
        raise ValueError("%d bytes at %d lie outside the flash" % (length, address))

    def _arm(self, count: int, tear: str, error: "BaseException | None") -> None:
        tears = TEARS + MARGINAL_TEARS
        if tear not in tears:
            raise ValueError("tear must be one of %s, not %r" % (tears, tear))
        if count < 1:
            raise ValueError("after_operations counts from 1, the next operation")
        self._fault = (count, tear, error)

    def _change(self, address: int, new: bytes, data: "bytes | None") -> None:
        """`data` is what is programmed, or None in an erase."""
        if self._fault is None:
            self._complete(address, new, data)
            return
        count, tear, error = self._fault
        if count > 1:
            self._fault = count - 1, tear, error
            self._complete(address, new, data)
            return
        self._fault = None
        old = self._load(address, len(new))
        if tear == "after":
            self._complete(address, new, data)
        elif tear in TEARS:
            self._store(address, self._tear(old, new, tear))
        else:
            self._leave_marginal(address, old, new, tear, data is None)
        if error is not None:
            raise error
        self.powered = False
        if self.on_cut is not None:
            self.on_cut()
        raise PowerCut()

    def _complete(self, address: int, new: bytes, data: "bytes | None") -> None:
        """Store `new`. The marginal cells that it programs or erases become stable."""
        self._store(address, new)
        if not self._marginal:
            return
        left = []
        for start, length, cells, erasing in self._marginal:
            first = max(address, start)
            stop = min(address + len(new), start + length)
            if first < stop:
                driven = (1 << 8 * (stop - first)) - 1
                if data is not None:
                    driven ^= _number(data[first - address : stop - address])
                cells ^= cells & driven << 8 * (start + length - stop)
            if cells:
                left.append((start, length, cells, erasing))
        self._marginal = left

    def _leave_marginal(
        self, address: int, old: bytes, new: bytes, tear: str, erasing: bool
    ) -> None:
        length = len(old)
        changing = cells = _number(old) ^ _number(new)
        if tear != "marginal":
            # One of the cells that change, and perhaps a sixteenth of the rest.
            few = self._pattern(length) * self._random(2)
            for _ in range(3):
                few &= self._pattern(length)
            shift = self._random(8 * length)
            above = changing >> shift << shift or changing
            cells = changing & (few | above & -above)
        elif self._random(2):
            cells &= self._pattern(length)
            old = self._tear(old, new, "random")
        self._store(address, new if tear == "nearly" else old)
        if cells:
            self._marginal.append((address, length, cells, erasing))

    def _pattern(self, length: int) -> int:
        """Random bits, which repeat so that they are cheap."""
        some = bytes(self._random(256) for _ in range(min(length, 23)))
        return _number((some * (length // 23 + 1))[:length])

    def _tear(self, old: bytes, new: bytes, tear: str) -> bytes:
        if tear == "before" or old == new:
            return old
        # Only bytes that change can tear; a cut among the others would show nothing.
        first, last = 0, len(new) - 1
        while old[first] == new[first]:
            first += 1
        while old[last] == new[last]:
            last -= 1
        if tear == "random":
            torn = bytearray(old)
            # From a stray bit or two to all but a bit or two.
            odds = (2, 16, 128, 256, 256, 256)[self._random(6)]
            sparse = self._random(2)
            for index in range(first, last + 1):
                mask = self._random(256) if self._random(256) < odds else 0
                torn[index] ^= (old[index] ^ new[index]) & (mask if sparse else ~mask)
            return bytes(torn)
        edge = first + self._random(last - first + 1)
        byte = bytes((old[edge] ^ (old[edge] ^ new[edge]) & self._random(256),))
        if tear == "prefix":
            return new[:edge] + byte + old[edge + 1 :]
        return old[:edge] + byte + new[edge + 1 :]

    def _random(self, limit: int) -> int:
        # Multiply-with-carry in small ints: the same tears on every interpreter.
        mixed = 15_288 * self._random_state + self._random_carry
        self._random_state = mixed & 0xFFFF
        self._random_carry = mixed >> 16
        return self._random_state % limit

    def _load(self, address: int, length: int) -> bytes:
        if self._file is not None:
            self._file.seek(address)
            return bytes(self._file.read(length))
        data = b""
        while len(data) < length:
            block, offset = divmod(address + len(data), self.block_size)
            data += self._blocks[block][offset : offset + length - len(data)]
        return data

    def _store(self, address: int, data: bytes) -> None:
        if self._file is not None:
            self._file.seek(address)
            self._file.write(data)
            return
        done = 0
        while done < len(data):
            block, offset = divmod(address + done, self.block_size)
            piece = data[done : done + self.block_size - offset]
            self._blocks[block][offset : offset + len(piece)] = piece
            done += len(piece)
