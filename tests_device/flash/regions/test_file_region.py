import os

from perdure.flash.regions import FileRegion
from perdure.persistence import JournalError
from support.checks import raises, temporary_folder


def contents(path):
    with open(path, "rb") as file:
        return file.read()


def test_a_new_file_is_blank_and_an_existing_one_keeps_its_size():
    with temporary_folder() as folder:
        FileRegion(folder + "/j", 3).close()
        assert contents(folder + "/j") == b"\xff" * 3 * 4096
        region = FileRegion(folder + "/j", 9)
        assert (region.ioctl(4, 0), region.ioctl(5, 0)) == (3, 4096)
        region.close()


def test_programming_only_clears_bits_and_erasing_sets_one_block():
    with temporary_folder() as folder:
        region = FileRegion(folder + "/j", 2)
        for block in (0, 1):
            region.writeblocks(block, b"\x00\x0f" + b"\xff" * 254, 256)
            region.writeblocks(block, b"\xff\xf3\x55" + b"\xff" * 253, 256)
        region.ioctl(6, 0)
        region.ioctl(3, 0)
        written = b"\xff" * (4096 + 256) + b"\x00\x03\x55" + b"\xff" * 3837
        assert contents(folder + "/j") == written
        region.close()


def test_a_second_user_is_refused_under_any_name_until_the_first_closes():
    with temporary_folder() as folder:
        first = FileRegion(folder + "/j", 2)
        for name in ("/j", "/./j", "/j"):
            with raises(JournalError, "is in use by a running app"):
                FileRegion(folder + name, 2)
        first.close()
        second = FileRegion(folder + "/j", 2)
        first.close()
        with raises(JournalError, "is in use"):
            FileRegion(folder + "/j", 2)
        second.close()


def test_a_closed_region_refuses_every_access():
    with temporary_folder() as folder:
        region = FileRegion(folder + "/j", 2)
        region.close()
        for access in (
            lambda: region.writeblocks(0, bytes(256), 0),
            lambda: region.readblocks(0, bytearray(1), 0),
            lambda: region.ioctl(6, 0),
            lambda: region.ioctl(3, 0),
        ):
            with raises(JournalError, "was closed"):
                access()


def test_a_file_of_another_kind_is_refused_and_left_untouched():
    with temporary_folder() as folder:
        for data in (b"", b"notes"):
            with open(folder + "/j", "wb") as file:
                file.write(data)
            with raises(JournalError, "is not a journal"):
                FileRegion(folder + "/j")
            assert contents(folder + "/j") == data


def test_a_missing_folder_is_named_in_the_error():
    with temporary_folder() as folder:
        with raises(JournalError, "cannot open the journal " + folder + "/no/j"):
            FileRegion(folder + "/no/j")


def test_a_half_made_file_is_not_taken_for_the_journal():
    with temporary_folder() as folder:
        with open(folder + "/j.tmp", "wb") as file:
            file.write(bytes(4096))
        FileRegion(folder + "/j", 2).close()
        assert contents(folder + "/j") == b"\xff" * 8192
        assert "j.tmp" not in os.listdir(folder)


def test_nothing_is_acknowledged_once_the_file_has_been_deleted():
    with temporary_folder() as folder:
        region = FileRegion(folder + "/j", 2)
        os.remove(folder + "/j")
        with raises(JournalError, "was deleted or replaced"):
            region.ioctl(3, 0)
        region.close()
