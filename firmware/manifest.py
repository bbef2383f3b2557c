"""Freezes Perdure into MicroPython, beside whatever the board freezes anyway.

make -C ports/rp2 BOARD=RPI_PICO_W FROZEN_MANIFEST=/path/to/firmware/manifest.py

PERDURE_LEAVE_OUT in the environment names layers that the app does not use: "nats mqtt".
"""

# This file runs on CPython, but is type-checked against the boards' stubs.
import atexit  # type: ignore[import-not-found]
import os
import shutil  # type: ignore[import-not-found]
import tempfile  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    # MicroPython's build provides these.
    def include(path: str) -> None: ...
    def module(path: str, base_path: str, opt: int = 0) -> None: ...


# Naming a manifest replaces the default one, which holds the port's boot script.
for default in (
    "$(BOARD_DIR)/manifest.py",
    "$(PORT_DIR)/boards/manifest.py",
    "$(PORT_DIR)/modules/manifest.py",
    "$(PORT_DIR)/variants/standard/manifest.py",
):
    try:
        include(default)
        break
    except Exception as error:
        absent = getattr(getattr(error, "__context__", None), "filename", None)
        if not str(absent).endswith("manifest.py"):
            raise

# An RP2 has only about 320 KiB between stock MicroPython and its filesystem.
left_out = ["__pycache__", "testkit"]
left_out += os.getenv("PERDURE_LEAVE_OUT", "").split()
folders = ["perdure"]
for folder in folders:
    for name in sorted(os.listdir("../lib/" + folder)):
        if name in left_out:
            continue
        if name.endswith(".py"):
            module(folder + "/" + name, base_path="../lib", opt=3)  # No line numbers.
        elif "." not in name:
            folders.append(folder + "/" + name)

# An empty module, by whose name `perdure image` tells which release is frozen in.
with open("../lib/perdure/__init__.py") as source:
    release = source.read().split('__version__ = "')[1].split('"')[0]
marker, temporary = f"_perdure_{release.replace('.', '_')}.py", tempfile.mkdtemp()
atexit.register(shutil.rmtree, temporary)
open(temporary + "/" + marker, "w").close()
module(marker, base_path=temporary)
