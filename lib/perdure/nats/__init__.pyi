from perdure.nats.client import NatsClient as NatsClient
from perdure.nats.client import NatsMessage as NatsMessage
from perdure.nats.errors import JetStreamError as JetStreamError
from perdure.nats.errors import MessageTooLarge as MessageTooLarge
from perdure.nats.errors import NatsAuthError as NatsAuthError
from perdure.nats.errors import NatsError as NatsError
from perdure.nats.errors import NatsUnavailable as NatsUnavailable
from perdure.nats.errors import NoResponders as NoResponders
