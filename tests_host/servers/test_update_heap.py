"""Management on a board whose heap is short, or in small pieces."""

import time

import pytest

from dev.bench.update import meter_heap_bytes
from perdure.management.protocol import CLAIM
from perdure_tools.link.board_link import digest_of
from support.managed import RUN, assert_runs_on, deploy, running, session_with

# At a pulse it leaves half of the free heap, in gaps that are too small for an open file.
FRAGMENTING = """\
import gc

import perdure
from perdure.device import count_pulses

system = perdure.boot()
held, files = [None] * 1000, [None] * 50


def fragment(total):
    gc.collect()
    try:
        for at in range(len(held)):
            held[at] = [None] * 160
    except MemoryError:
        for at in range(0, at, 2):
            held[at].clear()
    try:
        for at in range(len(files)):
            files[at] = open("/main.py")
    except MemoryError:
        print("no file opens")
"""
COUNTING_GARBAGE = """\
import gc

import perdure
from perdure.device import count_pulses

system = perdure.boot()


def measure(total):
    gc.disable()
    print("allocated", gc.mem_alloc())
"""


def calling_at_a_pulse(source, function):
    counter = "system.store.counter('litres')"
    return (
        source + f"count_pulses(15, {counter}, batch_ms=0, on_change={function})\n{RUN}"
    )


def test_idle_management_keeps_to_its_share_of_the_heap(micropython32):
    unmanaged = {"management": None, "watchdog_ms": 60_000}
    without, managed = meter_heap_bytes(micropython32, unmanaged, {})
    assert 2048 < managed - without < 10 * 1024


def leave_free(site, free_bytes):
    fill = f"""\
system.run_for(500)
import gc
held = []
while gc.collect() or gc.mem_free() > {free_bytes}:
    held.append(bytearray(500))
print("full")
"""
    site.edit(RUN, fill + RUN)


@pytest.mark.parametrize(
    "free_bytes, piece_bytes", [(20_000, 256), (26_000, 512), (40_000, 1024)]
)
def test_a_board_that_is_short_of_heap_gets_smaller_pieces_from_the_start(
    site, free_bytes, piece_bytes
):
    leave_free(site, free_bytes)
    site.plug_in("north").wait_for("full")
    with session_with(site) as remote:
        remote.ask(CLAIM)
        assert next(remote.stage("files/data", bytes(2000), 0)) == piece_bytes


def test_a_board_without_the_heap_to_answer_is_updated_in_safe_mode(site, capsys):
    leave_free(site, 12_000)
    board = running(site)
    time.sleep(1)
    site.edit("version 1", "version 2")
    outcome = deploy(capsys, site)
    assert outcome.status == 1 and "too little heap" in outcome.err
    assert_runs_on(board)
    outcome = deploy(capsys, site, "--safe-mode")
    assert outcome.status == 0, outcome
    board.wait_for("version 2 has 4 litres")


def test_a_session_reads_and_writes_files_where_the_app_can_open_none(new_site):
    files = {f"data/{'long' * 8}-{n}.txt": str(n) * 300 for n in range(30)}
    site = new_site({"main.py": calling_at_a_pulse(FRAGMENTING, "fragment"), **files})
    board = site.plug_in("north", heap_kib=224)
    with session_with(site) as remote:
        board.pulse(15)
        board.wait_for("no file opens")
        wanted = {"/" + name: text.encode() for name, text in files.items()}
        assert remote.sizes("/data") == {n[6:]: len(d) for n, d in wanted.items()}
        assert remote.digests(wanted) == {n: digest_of(d) for n, d in wanted.items()}
        path, data = wanted.popitem()
        assert remote.read_file(path, 1000) == data
        remote.ask(CLAIM)
        assert sum(remote.stage("files/data", data, 0)) == len(data)


def test_the_digest_of_a_large_file_makes_little_garbage(new_site):
    main = calling_at_a_pulse(COUNTING_GARBAGE, "measure")
    site = new_site({"main.py": main, "large.txt": "x" * 100_001})
    board = site.plug_in("north", heap_kib=512)

    def allocated():
        board.pulse(15)
        return int(board.wait_for(r"allocated (\d+)")[1])

    with session_with(site) as remote:
        before = allocated()
        digests = remote.digests(["/large.txt"])
        assert 0 < allocated() - before < 30_000
    assert digests == {"/large.txt": digest_of(b"x" * 100_001)}
