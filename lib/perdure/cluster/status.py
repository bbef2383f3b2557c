"""What a member says about itself when asked."""

import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore

_gc: "Any" = gc


def describe(core: "ClusterCore") -> "dict[str, Any]":
    member: Any = core.member
    free_heap = None
    if hasattr(gc, "mem_free"):
        gc.collect()
        free_heap = _gc.mem_free()
    kinds = core.kind_registry.kinds
    status = dict(core.config.status()) if core.config.status else {}
    status["name"] = member.name
    status["id"] = member.id
    status["uptime_ms"] = core.system.toolbox.now_ms()
    status["free_heap"] = free_heap
    status["activations"] = core.virtual_actor_count()
    status["kinds"] = {kind: kinds[kind].count for kind in kinds}
    return status
