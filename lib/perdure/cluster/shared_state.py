"""The keys that members gossip, and the consensus on the topology that rests on one."""

from perdure import codec
from perdure.cluster.errors import ClusterError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.gossiper import Gossiper

# Every member holds every member's keys.
_MAX_KEYS = 8
_MAX_KEY_BYTES = 32
_MAX_VALUE_BYTES = 128


def set_state(core: "ClusterCore", key: str, value: object) -> None:
    gossiper = _gossiper(core)
    _check_key(key)
    encoded = codec.encode(value)
    if len(encoded) > _MAX_VALUE_BYTES:
        raise ValueError(
            "the value of %r takes %d bytes, and gossip carries up to %d"
            % (key, len(encoded), _MAX_VALUE_BYTES)
        )
    state = gossiper.me.state
    if key not in state and len([k for k in state if k[0] != "$"]) == _MAX_KEYS:
        raise ValueError("no room for %r: a member has %d keys" % (key, _MAX_KEYS))
    if key not in state or state[key][1] != encoded:
        gossiper.set(key, encoded)


def get_state(core: "ClusterCore", key: str) -> "dict[str, Any]":
    _check_key(key)
    return {
        peer.name: codec.decode(peer.state[key][1])
        for peer in _gossiper(core).live
        if key in peer.state
    }


def consensus(core: "ClusterCore") -> "int | None":
    views = {peer.state.get("$topology", (0, b""))[1] for peer in _gossiper(core).live}
    return core.member_list.topology_hash if len(views) == 1 else None


def _gossiper(core: "ClusterCore") -> "Gossiper":
    if core.gossiper is None:
        raise ClusterError("only a running member whose provider gossips shares state")
    return core.gossiper


def _check_key(key: "Any") -> None:
    if type(key) is not str or key[:1] in "$" or len(key.encode()) > _MAX_KEY_BYTES:
        raise ValueError(
            "a key is text of 1 to %d bytes with no '$' in front, not %r"
            % (_MAX_KEY_BYTES, key)
        )
