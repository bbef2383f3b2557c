"""Apps for the lab's boards, and flash images of them."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dev.environment import ROOT, VENV
from dev.wifi.radio import PASSWORD, SSID
from perdure_tools.errors import CommandError

FROZEN = ROOT / "build/perdure-wifi.uf2"
STOCK = ROOT / "build/micropython-wifi.uf2"
ON_BOARD = Path(__file__).with_name("on_board")


def write_app(
    folder: Path,
    source: Path | str,
    settings: dict[str, Any],
    secrets: dict[str, Any] | None = None,
    probe: bool = True,
    modules: Sequence[Path] = (),
) -> Path:
    """An app with the watchdog on, which joins the lab's network.

    `source` is an app's folder, its main.py, or that file's text. It first imports
    `modules` and the probe.
    """
    if isinstance(source, Path) and source.is_dir():
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("__pycache__"))
        source = source / "main.py"
    folder.mkdir(parents=True, exist_ok=True)
    text = source.read_text() if isinstance(source, Path) else source
    for module in [*modules, *[ON_BOARD / "probe.py"] * probe]:
        shutil.copy(module, folder)
        text = f"import {module.stem}\n{text}"
    (folder / "main.py").write_text(text)
    settings = {"board": "pico_w", "journal_kib": 64, "watchdog_ms": 8000, **settings}
    settings["wifi"] = {"ssid": SSID, **settings.get("wifi", {})}
    (folder / "perdure.json").write_text(json.dumps(settings))
    secrets = {"wifi": {"password": PASSWORD}, **(secrets or {})}
    (folder / "perdure.secrets.json").write_text(json.dumps(secrets))
    return folder


def make_image(app: Path, firmware: Path = FROZEN) -> Path:
    """With `STOCK` firmware, the library is .mpy files."""
    image = app.with_name(f"{app.name}-{firmware.name}")
    command = [VENV / "bin/perdure", "image", app, "--firmware", firmware]
    # The lab is where the estimate of the heap is put to the test.
    command += ["--ignore-heap", "-o", image]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    # A frozen library that is out of date would be passed over with a warning.
    if done.returncode or "warning: the firmware" in done.stderr:
        raise CommandError(done.stderr)
    return image
