"""The settings' "nats". Apart from the rest, so that only apps with it hold this."""


class NatsSettings:
    servers: "list[str]"
    token: "str | None" = None
    user: "str | None" = None
    password: "str | None" = None
    ca_file: "str | None" = None
    namespace = "perdure"
    replicas = 1
    # The same on laptops and boards, so that each can read what the other has stored.
    max_message_bytes = 16384
    journal = "flash"

    def __repr__(self) -> str:
        return "<NatsSettings>"
