"""What can go wrong between a client and its NATS server."""


class NatsError(Exception):
    """The root of every NATS error."""


class NatsUnavailable(NatsError):
    """No answer came. What was sent may have arrived all the same."""


class NoResponders(NatsUnavailable):
    """Nobody listens on the subject, so the request reached nobody."""


class NatsAuthError(NatsError):
    """The server refuses the credentials."""


class MessageTooLarge(NatsError):
    """A message is over this client's limit, or the server's."""


class JetStreamError(NatsError):
    """JetStream is off, is too old, or refuses. `code` is its `err_code`, or 0."""

    code = 0
