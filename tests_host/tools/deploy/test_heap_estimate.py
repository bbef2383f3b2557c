"""`deploy`, `doctor` and `image` on an app that is too large for the board's heap."""

import contextlib
import sys
from types import SimpleNamespace

import pytest

from dev.bench import heap_devices, heap_lives
from dev.bench.heap import HEAP_BUDGET_KIB, trial_of
from dev.bench.heap_board import LifeFailed
from perdure.device.settings import Settings
from perdure_tools.deploy import heap
from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.bundle import bundle
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.link.connection import connect
from support.deploy_samples import assert_refused, files_on, write_app
from support.firmware_samples import PICOS, esp_firmware, rp2_firmware
from support.journal_samples import perdure

# A small library and a large app, since packing a large library takes seconds.
TABLE = "".join(f"def f{n}(x): return x + {n}, 'text {n}'\n" for n in range(1000))
APP = {"main.py": "import perdure.codec\nprint('runs')", "table.py": TABLE}
LIBRARY = {"lib/perdure/_0.mpy": 100 << 10}


def need_of(folder):
    app, compiler = read_app(folder), compiler_for(6)
    sizes = heap.code_sizes(bundle(app, compiler), compiler)
    return heap.estimate(sizes, app.settings)


@pytest.fixture
def app(tmp_path):
    return write_app(tmp_path / "app", APP)


def test_a_deploy_that_will_not_fit_is_refused_unless_told_to_go_ahead(
    plug_in, app, capsys
):
    need = need_of(app)
    board = plug_in({"main.py": "old"}, heap_kib=need.kib - 8)
    command = "deploy", app, "--port", board.port, "--no-follow"
    refused = perdure(capsys, *command)
    assert_refused(refused, f"will not fit: it needs {need}")
    assert "`perdure firmware`" in refused.err and "--ignore-heap" in refused.err
    assert files_on(board) == {"main.py": b"old"}

    forced = perdure(capsys, *command, "--ignore-heap")
    assert forced.status == 0 and "warning: the app will not fit" in forced.err
    board.wait_for("^runs")
    assert_refused(perdure(capsys, "doctor", "--port", board.port), f"needs {need}")


def test_a_module_that_is_left_over_is_named(app, capsys):
    def advice():
        need = heap.need_of(read_app(app), LIBRARY)
        heap.check_fit(need, 1, "the board", False)
        return capsys.readouterr().err

    assert "Nothing imports table.py, so delete that" in advice()
    (app / "main.py").write_text("from table import f1")
    assert "Nothing imports" not in advice()


def test_doctor_finds_room_for_an_app_that_deploy_found_room_for(
    plug_in, tmp_path, capsys
):
    app = write_app(tmp_path / "app", {"main.py": "import perdure\nperdure.boot()"})
    port = "--port", plug_in(heap_kib=need_of(app).safe_kib + 4).port
    for command in ("deploy", app, "--no-follow"), ("doctor",):
        done = perdure(capsys, *command, *port)
        assert done.status == 0 and "warning" not in done.err


@pytest.mark.parametrize(
    "spare_kib, warning", [(0, "may run out of memory"), (30, None)]
)
def test_a_tight_heap_gets_a_warning_and_an_ample_one_none(spare_kib, warning, capsys):
    need = heap.estimate(LIBRARY, Settings())
    heap.check_fit(need, need.kib + spare_kib, "the board", refuse=True)
    said = capsys.readouterr().err
    assert warning in said if warning else not said


def test_the_free_heap_is_measured_as_at_boot(plug_in):
    with connect(plug_in(heap_kib=160).port) as link:
        assert 157 <= heap.free_heap_kib(link, False) <= 163


def test_an_esp32s_heap_counts_each_block_that_it_can_grow_into(monkeypatch):
    blocks_kib = [1, 14, 108]

    def start_radio(interface):
        blocks_kib[1] = 2

    def regions(kind):
        return [(0, 0, kib << 10, 0) for kib in blocks_kib]

    esp32 = SimpleNamespace(HEAP_DATA=4, idf_heap_info=regions)
    monkeypatch.setitem(sys.modules, "esp32", esp32)
    monkeypatch.setitem(sys.modules, "network", SimpleNamespace(WLAN=start_radio))
    # As in py/modgc.c, mem_free() includes the largest block.
    scope = {"sys": SimpleNamespace(platform="esp32"), "free_heap": lambda: 158 << 10}
    link = SimpleNamespace(
        facts=SimpleNamespace(mpy=6, platform="esp32"),
        run=lambda code: exec(code, scope),
        ask=lambda expression: eval(expression, scope),
    )
    assert heap.free_heap_kib(link, False) == 158 + 14 + 4
    assert heap.free_heap_kib(link, True) == 158 + 4 - 16


def test_tls_a_larger_journal_and_the_apps_code_add_and_start_up_code_does_not():
    def kib(sizes=None, **settings):
        return heap.estimate(LIBRARY | (sizes or {}), Settings(settings)).kib

    assert kib(mqtt={"broker": "mqtts://a"}) > kib(mqtt={"broker": "mqtt://a"}) + 20
    assert kib(journal_kib=1024) > kib() and kib({"app.mpy": 10 << 10}) > kib() + 10
    assert kib({"lib/perdure/_1s.mpy": 10 << 10, "font.bin": 10 << 10}) == kib()
    assert heap.estimate({"app.mpy": 1}, Settings()) is None


@pytest.mark.slow
def test_persistence_and_home_assistant_add_data_only_to_an_app_that_imports_them(
    tmp_path,
):
    def data_kib(name, imports):
        main = f"import perdure\n{imports}\nperdure.boot()"
        return need_of(write_app(tmp_path / name, {"main.py": main})).data

    assert data_kib("store", "perdure.boot().store.counter('a').add(1)") == 22
    assert data_kib("device", "from perdure.homeassistant import Device") == 32
    assert data_kib("actor", "from perdure.persistence import PersistentActor") > 30


def test_an_image_goes_by_the_board_that_the_firmware_is_for(app, tmp_path, capsys):
    write_app(app, {"more.py": TABLE, "still_more.py": TABLE})
    assert 195 < need_of(app).kib < 400

    def image(firmware, suffix, *options):
        (path := tmp_path / "firmware").write_bytes(firmware)
        output = tmp_path / f"image{suffix}"
        return perdure(capsys, "image", app, "--firmware", path, "-o", output, *options)

    pico_w = rp2_firmware(*PICOS["Pico W"])
    assert_refused(image(pico_w, ".uf2"), "and a Pico W has 195")
    assert not (tmp_path / "image.uf2").exists()
    assert image(pico_w, ".uf2", "--ignore-heap").status == 0
    assert not image(rp2_firmware(*PICOS["Pico 2"]), ".uf2").err
    made = image(esp_firmware("ESP32"), ".bin")
    assert made.status == 0 and "an ESP32 without PSRAM has" in made.err


# The estimate allows for a few entities, since it cannot count an app's.
@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(HEAP_BUDGET_KIB.keys() - {"entities"}))
def test_the_estimate_keeps_to_the_benchmarks_figure(name, tmp_path, monkeypatch):
    broker = SimpleNamespace(url="mqtt://127.0.0.1", close=lambda: None)
    for module in heap_lives, heap_devices:
        monkeypatch.setattr(module, "Mosquitto", lambda folder: broker)
    lives = {
        "counter": heap_lives.Counter,
        "meter": heap_lives.Meter,
        "mqtt": heap_lives.MqttMeter,
        "member": heap_lives.Member,
        "water": heap_devices.WaterMeter,
    }
    with contextlib.ExitStack() as cleanup:
        lives[name](tmp_path, cleanup)
    need, smallest_kib = need_of(tmp_path), HEAP_BUDGET_KIB[name] - 8
    error_kib = need.safe_kib - need.kib
    assert abs(need.kib - smallest_kib) <= error_kib, "fit deploy/heap.py again"


@pytest.mark.slow
def test_the_meter_lives_in_a_heap_that_gets_no_warning_and_dies_well_below_it(
    micropython32,
):
    with trial_of("meter", micropython32) as trial:
        need = need_of(trial.deployed.flash.with_suffix(""))
        trial.live(need.safe_kib)
        with pytest.raises(LifeFailed):
            trial.live(2 * need.kib - need.safe_kib - 4)
