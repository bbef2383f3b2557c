"""The heap that an idle actor holds. MicroPython runs this in a new process."""

import gc

from perdure import Actor, ActorSystem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# CPython's stubs lack MicroPython's additions.
_gc: "Any" = gc


def measure(count: int) -> "dict[str, float]":
    system = ActorSystem()

    def used_after_spawning(actors: int) -> int:
        for _ in range(actors):
            system.spawn(Actor)
            system.run_until_idle()
        gc.collect()
        used: int = _gc.mem_alloc()
        return used

    before = used_after_spawning(1)
    return {"heap held": (used_after_spawning(count) - before) / count}
