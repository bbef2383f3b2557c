"""Checks a configuration, and says what is wrong with it."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.config import ClusterExtensionConfig

_MAX_NAME_BYTES = 64
# A member's kinds travel in one datagram.
_MAX_KINDS_BYTES = 600
_MAX_SEEDS = 16
_MAX_REQUESTS = 1024


def apply(config: "ClusterExtensionConfig", settings: "dict[str, Any]") -> None:
    _check_name("the cluster's name", config.cluster_name)
    if config.member_name is not None:
        _check_name("member_name", config.member_name)
    for what, table in ("kinds", config.kinds), ("homes", config.homes):
        if not isinstance(table, dict):
            raise TypeError("%s is a dict by kind, not %r" % (what, table))
        for kind, function in table.items():
            _check_name("a kind", kind)
            if not callable(function):
                raise TypeError(
                    "%s[%r] must be callable with an identity, unlike %r"
                    % (what, kind, function)
                )
    if sum([len(kind.encode()) + 2 for kind in config.kinds]) > _MAX_KINDS_BYTES:
        raise ValueError("the kinds' names take over %d bytes" % _MAX_KINDS_BYTES)

    for name, value in settings.items():
        if name[0] == "_" or not hasattr(type(config), name):
            raise TypeError("a cluster has no setting %r" % name)
        expected = _unmet(name, value)
        if expected:
            raise ValueError("%s must be %s, not %r" % (name, expected, value))
        setattr(config, name, value)
    if config.heartbeat_expiry_ms < 3 * config.gossip_interval_ms:
        raise ValueError(
            "heartbeat_expiry_ms must be at least three times gossip_interval_ms"
        )


def _unmet(name: str, value: "Any") -> "str | None":
    if name == "metrics_enabled":
        return None if type(value) is bool else "True or False"
    if name in ("placement_lock", "remote", "status"):
        if value is None:
            return None
        if name == "status":
            return None if callable(value) else "a function that returns a dict"
        method, kind = "acquire", "a PlacementLock"
        if name == "remote":
            method, kind = "create_extension", "a RemoteExtensionId"
        return kind if isinstance(value, type) or not hasattr(value, method) else None
    if value is None and name.endswith("idle_timeout_ms"):
        return None
    if type(value) is not int or value < 1:
        return "a whole number, 1 or more"
    if name == "max_requests" and value > _MAX_REQUESTS:
        return "at most %d" % _MAX_REQUESTS
    return None


def check_parts(config: object, provider: object) -> None:
    if not hasattr(config, "cluster_name"):
        raise TypeError("%r is no ClusterExtensionConfig" % (config,))
    if isinstance(provider, type) or not hasattr(provider, "start_member"):
        raise TypeError("%r is no provider, such as SeedProvider([...])" % (provider,))


def checked_seeds(seeds: "Any") -> "list[str]":
    if type(seeds) not in (list, tuple) or len(seeds) > _MAX_SEEDS:
        raise ValueError(
            'seeds are a list of up to %d addresses, such as ["192.168.1.20:4001"], '
            "not %r" % (_MAX_SEEDS, seeds)
        )
    for seed in seeds:
        if type(seed) is not str or not seed:
            raise ValueError("a seed is an address as text, not %r" % (seed,))
    return list(seeds)


def _check_name(what: str, name: "Any") -> None:
    if (
        type(name) is not str
        or not 0 < len(name.encode()) <= _MAX_NAME_BYTES
        or any([char < " " or "~" < char < "\xa0" for char in name])
    ):
        raise ValueError(
            "%s is text of 1 to %d bytes with no control characters, not %r"
            % (what, _MAX_NAME_BYTES, name)
        )
