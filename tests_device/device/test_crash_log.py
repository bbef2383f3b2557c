import os

from perdure import Actor, ActorSystem
from perdure.device.crashes import FILE_NAME, CrashLog, DeviceToolbox, parse
from support.checks import temporary_folder

HOUR_MS = 3_600_000


def trace(line, said="x"):
    return 'Traceback:\n  File "main.py", line %d, in f\nValueError: %s' % (line, said)


def content(folder):
    with open(folder + "/" + FILE_NAME, "rb") as file:
        return file.read()


def kept(folder, key="what"):
    return [crash[key] for crash in parse(content(folder))[0]]


def test_version_1_lines_are_read_and_others_are_counted():
    line = (
        b'{"version": 1, "what": "/user/m failed", "traceback": "E: \xc3\xa9", '
        b'"count": 3, "time_ms": 1798200000000, "uptime_ms": null}'
    )
    others = b'[]\n{"version": 2}\n\xff\n' + line.replace(b"3,", b'"3",') + b"\n"
    crashes, unreadable = parse(others + line + b"\r\n")
    assert unreadable == 4 and len(crashes) == 1
    assert crashes[0]["traceback"] == "E: é" and crashes[0]["time_ms"] == 1798200000000


def test_the_newest_eight_are_kept_whole_or_with_the_end_of_their_traceback():
    with temporary_folder() as folder:
        log = CrashLog(folder + "/")
        deep = '  File "main.py", line 1, in \x01é🌧\n' * 200
        for number in range(10):
            text = deep + trace(number, "\x1b" * 5000)
            log.add("crash %d" % number, text, None, number * HOUR_MS)
        assert kept(folder) == ["crash %d" % number for number in range(2, 10)]
        assert "line 9, in f\nValueError: \x1b" in kept(folder, "traceback")[-1]
        assert len(content(folder)) <= 12 * 1024
        assert os.listdir(folder) == [FILE_NAME]


def test_many_different_crashes_write_four_times_and_then_once_an_hour():
    with temporary_folder() as folder:
        log = CrashLog(folder + "/")
        for number in range(20):
            log.add("crash %d" % number, trace(number), None, number * HOUR_MS // 9)
        assert kept(folder) == ["crash %d" % number for number in (0, 1, 2, 3, 9, 18)]


def test_a_repeated_crash_is_counted_and_written_hourly_also_across_boots():
    with temporary_folder() as folder:
        CrashLog(folder + "/").add("$1 failed", trace(7), None, 5)
        first = content(folder)
        for boot in range(3):
            log = CrashLog(folder + "/")
            for number in range(5):
                log.add("$%d failed" % boot, trace(7, number), None, 5)
        assert content(folder) == first
        log.add("$9 failed", trace(7, "last"), 1234, HOUR_MS)
        assert kept(folder, "count") == [7] and kept(folder, "time_ms") == [1234]


def test_a_crash_that_returns_after_a_day_becomes_the_newest_again():
    start_ms = 1_800_000_000_000
    with temporary_folder() as folder:
        for line, hours in (1, 0), (2, 1), (1, 23):
            log = CrashLog(folder + "/")
            log.add("crash %d" % line, trace(line), start_ms + hours * HOUR_MS, 0)
        assert kept(folder) == ["crash 1", "crash 2"]
        CrashLog(folder + "/").add("crash 1", trace(1), start_ms + 24 * HOUR_MS, 0)
        assert kept(folder) == ["crash 2", "crash 1"]
        assert kept(folder, "count") == [1, 2]


def test_a_crash_is_added_to_a_damaged_file_and_a_newer_versions_line_is_kept():
    with temporary_folder() as folder:
        with open(folder + "/" + FILE_NAME, "wb") as file:
            file.write(b"\xff" * 9000 + b'\n{"version": 2}\n{"version": 1, "wh')
        CrashLog(folder + "/").add("new", trace(1), None, 0)
        assert kept(folder) == ["new"] and b'{"version": 2}\n' in content(folder)


def test_a_crash_with_no_heap_to_record_it_is_recorded_after_the_restart():
    class Hungry(Actor):
        def receive(self, message):
            raise MemoryError("the heap is full")

    def no_heap(*crash):
        del toolbox.crash_log.add
        raise MemoryError

    with temporary_folder() as folder:
        toolbox, ticks = DeviceToolbox(folder + "/", ()), [0]
        toolbox.ticks_ms, toolbox.crash_log.add = lambda: ticks[0], no_heap
        system = toolbox.system = ActorSystem(toolbox)
        toolbox.now_ms()
        system.spawn(Hungry, "hungry").tell("eat")
        system.run_until_idle()
        assert os.listdir(folder) == []
        ticks[0] = 1000
        system.run_until_idle()
        assert kept(folder) == ["/user/hungry failed"]
        assert kept(folder, "traceback")[0].endswith("MemoryError: the heap is full")
