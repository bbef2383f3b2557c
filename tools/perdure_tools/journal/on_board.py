"""Reads and replaces a board's journal, in step with what `perdure.boot()` expects."""

from collections.abc import Iterator
from contextlib import contextmanager

from perdure.device import crashes
from perdure.device.fat import MOVED_SUFFIX, NEEDS_LITTLEFS
from perdure.device.storage import FOLDER_NAME, PARTITION_LABEL
from perdure.flash.regions.folder import blocks_needed, file_path
from perdure.flash.regions.region import BLOCK_SIZE, MAX_BLOCKS
from perdure_tools.errors import CommandError
from perdure_tools.journal.board_blocks import PARTITION, BoardBlocks
from perdure_tools.journal.crashes import MAX_LOG_BYTES
from perdure_tools.journal.dump import choose
from perdure_tools.journal.fat_volume import FatVolume
from perdure_tools.journal.image import Image, from_reserved_files, reserved_names
from perdure_tools.link.board_link import BoardLink
from perdure_tools.link.progress import progress_bar

_READING = "Reading the journal"
_BLOCKS_PER_FOLDER = 2  # At least; LittleFS keeps each folder in a pair of blocks.


class BoardJournal:
    def __init__(self, link: BoardLink) -> None:
        self._link = link
        self._blocks = BoardBlocks(link)
        self._folder = link.facts.root + FOLDER_NAME
        self.name = f"the board on {link.port}"
        self.fixed_blocks = self._blocks.in_partition or None
        self.interrupted = link.entries(self._folder + ".restoring") is not None

    def read(self) -> Image | None:
        if self.interrupted:
            raise CommandError(
                f"a restore to {self.name} was interrupted. Run it again."
            )
        volume = self._blocks.volume
        found = volume and volume.reservation
        if not (volume and found):
            return choose(self.name, self._read_folder(), self._read_partition())
        with progress_bar() as progress:
            indexes = progress.track(volume.journal_blocks(), description=_READING)
            data = b"".join(map(volume.block, indexes))
        image = Image(self._origin("the FAT volume"), data)
        if found.is_finished() or not found.is_copy:
            image = choose(self.name, self._read_folder(), image) or image
        return choose(self.name, image, self._read_partition())

    def exists(self) -> bool:
        """Whether there is a journal in files or in a FAT volume, without reading it."""
        names = self._link.entries(self._link.facts.root) or {}
        volume = self._blocks.volume
        in_volume = bool(volume and volume.reservation)
        return in_volume or FOLDER_NAME in names or FOLDER_NAME + ".old" in names

    def crash_log(self) -> bytes:
        root, log = self._link.facts.root, b""
        if (self._link.entries(root) or {}).get(crashes.FILE_NAME) is False:
            log = self._link.read_file(root + crashes.FILE_NAME, MAX_LOG_BYTES)
        return log + (self._blocks.volume.crash_log() if self._blocks.volume else b"")

    def erase(self) -> None:
        self._clean_up()
        with self._blocking_boot():
            self._release_volume()
            if self.fixed_blocks:
                blank = b"\xff" * (self.fixed_blocks * BLOCK_SIZE)
                self._write(PARTITION, Image("", blank))

    def replace(self, image: Image) -> None:
        """Replaces the journal. If interrupted, the board never boots with part of
        one."""
        link, folder = self._link, self._folder
        has_folder = self._clean_up()
        if self.fixed_blocks is None:
            if image.block_count > MAX_BLOCKS:
                raise CommandError(
                    f"files can hold a journal of {MAX_BLOCKS * 4} KiB at most. "
                    "Shrink this one with `perdure repair --kib`."
                )
            if self.interrupted:
                link.remove_folder(folder)  # It holds only the start of a copy.
                has_folder = False
            if self._blocks.on_fat and self._replace_on_fat(image, has_folder):
                return
            block_size, free = link.space()
            free = free * block_size // max(block_size, BLOCK_SIZE)
            short = blocks_needed(image.block_count) - free
            if has_folder and short <= 0:
                # There is room for both: until the last rename, boot() keeps the old.
                self._write(folder + ".new", image)
                link.rename(folder, folder + ".old")
                link.rename(folder + ".new", folder)
                link.remove_folder(folder + ".old")
                return
            # The old journal's blocks count as free, the same in a rerun after an
            # interruption.
            short -= len(reserved_names(link.entries(folder) or []))
            short -= _BLOCKS_PER_FOLDER * (has_folder or self.interrupted)
            if short > 0:
                raise CommandError(
                    f"{self.name} needs {short * 4} KiB more free space. Delete some "
                    "files, or shrink the journal with `perdure repair --kib`."
                )
        with self._blocking_boot():
            self._release_volume()
            self._write(PARTITION if self.fixed_blocks else folder, image)

    def _replace_on_fat(self, image: Image, has_folder: bool) -> bool:
        """False if the journal is in files, and the new one has to be too."""
        volume = self._blocks.volume
        room = volume.room() if volume else None
        if volume is None or room is None or room < image.block_count:
            if has_folder:
                return False
            if room is None:
                raise CommandError(f"on {self.name}, {NEEDS_LITTLEFS}")
            raise CommandError(
                f"{self.name} needs {(image.block_count - room) * 4} KiB more free space "
                "in one piece. Delete some files, or shrink the journal with "
                "`perdure repair --kib`."
            )
        with self._blocking_boot():
            self._forget_table(volume)
            volume.reserve(image.block_count)
            with progress_bar() as progress:
                blocks = progress.track(image.blocks(), description="Writing")
                for block, index in zip(blocks, volume.journal_blocks()):
                    volume.writeblocks(index, block)
        return True

    @contextmanager
    def _blocking_boot(self) -> Iterator[None]:
        """Removes the journal's folder. boot() refuses to start until the `with` ends."""
        link, folder = self._link, self._folder
        if not self.interrupted:
            link.make_folder(folder + ".restoring")
        link.remove_folder(folder)
        yield
        link.remove_folder(folder + ".restoring")

    def _release_volume(self) -> None:
        if volume := self._blocks.volume:
            self._forget_table(volume)
            volume.release()

    def _forget_table(self, volume: FatVolume) -> None:
        """Drops the board's and the laptop's cached FAT, before it is written
        directly."""
        self._link.entries(self._link.facts.root)
        volume.forget()

    def _clean_up(self) -> bool:
        """Cleans up after an interrupted restore. Returns whether the folder exists."""
        link, folder = self._link, self._folder
        if link.entries(folder) is None and link.entries(folder + ".old") is not None:
            link.rename(folder + ".old", folder)
        for leftover in (".old", ".new", ".tmp", MOVED_SUFFIX):
            link.remove_folder(folder + leftover)
        return link.entries(folder) is not None

    def _write(self, place: str, image: Image) -> None:
        in_files = place != PARTITION
        if in_files:
            self._link.make_folder(place)
        with progress_bar() as progress:
            blocks = progress.track(image.blocks(), description="Writing")
            for index, block in enumerate(blocks):
                path = file_path(place, index, image.block_count) if in_files else place
                self._blocks.write(path, index, block)

    def _read_folder(self) -> Image | None:
        def read(name: str) -> bytes:
            progress.advance(task)
            return self._blocks.read(f"{folder}/{name}")

        for folder in (self._folder, self._folder + ".old"):
            names = self._link.entries(folder)
            if names is not None:
                with progress_bar() as progress:
                    task = progress.add_task(_READING, total=len(names))
                    return from_reserved_files(self._origin(folder), names, read)
        return None

    def _read_partition(self) -> Image | None:
        if self.fixed_blocks is None:
            return None
        with progress_bar() as progress:
            indexes = progress.track(range(self.fixed_blocks), description=_READING)
            data = b"".join(self._blocks.read(PARTITION, index) for index in indexes)
        return Image(self._origin(f"partition '{PARTITION_LABEL}'"), data)

    def _origin(self, place: str) -> str:
        return f"{place} on {self._link.port} ({self._link.facts.machine})"
