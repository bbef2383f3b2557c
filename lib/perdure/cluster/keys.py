"""The rule for a kind and an identity, or a topic."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.identity_lookup import Key


def check_key(key: "Key") -> None:
    kind, identity = key
    if type(kind) is not str or type(identity) is not str:
        raise TypeError("a kind and an identity or topic are text: %r, %r" % key)
    if len(kind.encode()) > 64 or len(identity.encode()) > 255:
        raise ValueError("a kind is at most 64 bytes, and an identity or topic 255")
