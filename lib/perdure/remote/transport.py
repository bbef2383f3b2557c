"""The contract of what carries remoting's frames, and remoting's one error."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem


class RemoteError(Exception):
    """Remoting cannot start, or a message cannot be sent."""

    # True if the same message may well be accepted later.
    transient = False


def transient_error(text: str) -> RemoteError:
    error = RemoteError(text)
    error.transient = True
    return error


class Transport:
    """Carries frames of up to 1,200 bytes between addresses, which are any text.

    It may lose, repeat, reorder or damage them. No method may wait for the network.
    """

    # This end's own address, once it is open.
    address: str
    # How long a frame and its answer can take.
    resend_ms = 200

    def open(self, system: "ActorSystem") -> None:
        """Start, or raise `RemoteError`. So that a frame ends the system's sleep, give
        the socket or port to `system.toolbox._wake_for`."""

    def close(self) -> None:
        """Called when the system has shut down."""

    def resolve(self, address: str) -> "str | None":
        """`address` in the form that `receive` gives, or None if that is not known
        now."""
        return address

    def send(self, address: str, frame: bytes) -> None:
        """An `OSError` or `MemoryError` counts as a lost frame."""
        raise NotImplementedError

    def receive(self) -> "tuple[bytes, str] | None":
        """The next frame and where it came from, or None if none is waiting."""
        raise NotImplementedError
