"""Freezes Perdure into MicroPython, beside whatever the board freezes anyway.

make -C ports/rp2 BOARD=RPI_PICO_W FROZEN_MANIFEST=/path/to/firmware/manifest.py

PERDURE_LEAVE_OUT in the environment names layers that the app does not use: "nats mqtt".
"""

# This file runs on CPython, but is type-checked against the boards' stubs.
import atexit  # type: ignore[import-not-found]
import hashlib
import json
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

# An RP2 has little over 300 KiB between stock MicroPython and its filesystem.
left_out = os.getenv("PERDURE_LEAVE_OUT", "").split()
paths, folders = [], ["perdure"]
for folder in folders:
    for name in os.listdir("../lib/" + folder):
        if name.endswith(".py"):
            paths.append(folder + "/" + name)
        elif "." not in name and name not in ("__pycache__", "testkit"):
            folders.append(folder + "/" + name)

digest = hashlib.sha256()
for path in sorted(paths):
    with open("../lib/" + path, "rb") as file:
        digest.update(path.encode() + file.read().replace(b"\r", b""))
    if not any(name in left_out for name in path.split("/")):
        module(path, base_path="../lib", opt=3)  # No line numbers.

# The mark by which `perdure deploy` and `perdure image` tell what is frozen in.
with open("../lib/perdure/__init__.py") as source:
    release = source.read().split('__version__ = "')[1].split('"')[0]
fields = {"release": release, "sources": digest.digest()[:8].hex(), "without": left_out}
temporary = tempfile.mkdtemp()
atexit.register(shutil.rmtree, temporary)
with open(temporary + "/_perdure_frozen.py", "w") as mark:
    mark.write("MARK = %r" % ("perdure-frozen 1 " + json.dumps(fields)).encode())
module("_perdure_frozen.py", base_path=temporary)
