"""Shuts a node down, or undoes a start that failed."""

from perdure.cluster import _part
from perdure.future import PENDING, Future, ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore


def shutdown(core: "ClusterCore", graceful: bool) -> "Future[None]":
    if not core.mode:
        return ready(None)
    if core.stopping:
        if not graceful:
            _stop_activations(core, False)
        return core.stopping
    stopped: Future[None] = Future()
    core.stopping = stopped
    mode = core.mode

    def finish(_: object, cause: "Exception | None") -> None:
        error: Any = cause and _as_error("ShutdownError", cause)
        _reset(core)
        if error is None:
            core.emit("Shutdown", core.remote.address, mode)
        else:
            core.emit("ShutdownFailed", core.remote.address, mode, error.reason)
            core.log("could not shut down: " + error.reason)
        if core.metrics:
            core.metrics.update_members(0)
            core.metrics.update_virtual_actors(0)
        if core.starting.poll() is PENDING:
            why = ValueError("it was shut down before it had joined")
            core.starting.set_exception(_as_error("ClusterError", why))
        if error is None:
            stopped.set_result(None)
        else:
            stopped.set_exception(error)

    def stop_provider(_: None) -> None:
        core.member_list.stop()
        core.identity_lookup.cache.entries.clear()
        try:
            leaving = core.provider.shutdown(graceful)
        except Exception as error:
            finish(None, error)
        else:
            core.when_done(leaving, finish)

    if core.pub_sub:
        core.pub_sub.stop()
    if core.gossiper:
        core.gossiper.stop(graceful)
    core.placement.on_empty = stop_provider
    if core.placement.activations:
        _stop_activations(core, graceful)
    else:
        stop_provider(None)
    stopped.poll()  # Raises what has gone wrong already.
    return stopped


def abandon_start(
    core: "ClusterCore", blame: str, cause: Exception, late: bool = False
) -> Exception:
    """Stop what had started, and return the error that the start failed with."""
    error: Exception = _as_error(blame, cause)
    mode = core.mode
    if blame != "RemotingError":
        if core.pub_sub:
            core.pub_sub.stop()
        if core.gossiper:
            core.gossiper.stop(False)
        if hasattr(core, "placement"):
            core.placement.on_empty = lambda _: None
            _stop_activations(core, False)
        if late or blame in ("GossipStart", "PubSubError"):
            try:
                core.when_done(core.provider.shutdown(False), lambda *_: None)
            except Exception as another:
                core.log("the provider could not stop either: %r" % another)
    _reset(core)
    core.emit(
        "StartupFailed", core.remote.address if core.remote else "", mode, str(error)
    )
    core.log("could not start: %s" % error)
    core.starting.set_exception(error)
    return error


def _stop_activations(core: "ClusterCore", graceful: bool) -> None:
    activations = core.placement.activations
    for key in sorted(activations):
        if graceful:
            activations[key].drain()
        else:
            activations[key].cell.stop()


def _reset(core: "ClusterCore") -> None:
    core.mode = core.member = core.gossiper = None
    core.joined = False
    core.member_list.stop()
    core.identity_lookup.cache.entries.clear()
    pending = core.requests.pending
    for request in [pending[number] for number in sorted(pending)]:
        core.requests.fail(request, "RequestFailed", "this node has left the cluster")


def _as_error(name: str, cause: Exception) -> "Any":
    kind = getattr(_part("lifecycle_errors"), name)
    return cause if isinstance(cause, kind) else kind(str(cause) or repr(cause))
