"""The laptop's connection to a broker or a NATS server. Both reconnect by themselves."""

import asyncio
import contextlib
import logging
import queue
import secrets
import ssl
import threading
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, Protocol

import nats.errors
import paho.mqtt.client as paho
from nats.aio.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from perdure._io.certificates import certificates_in
from perdure._io.tcp import parse_url
from perdure.device.sections import MqttSettings, NatsSettings
from perdure.device.settings import Settings
from perdure.management.over_mqtt import mqtt_topic
from perdure.management.over_nats import nats_subject, roll_call_subject
from perdure.management.protocol import KNOCK
from perdure.mqtt import topic_level
from perdure.nats.jetstream import token
from perdure_tools.deploy.authorities import check_for_laptop
from perdure_tools.errors import CommandError

_CONNECT_SECONDS = 10

# Given a message from a board, and whether the server had stored it.
Receiver = Callable[[bytes, bool], None]


class Server(Protocol):
    url: str
    # Counts each connection, since a server that has restarted may have lost a knock.
    connections: int

    def send(self, name: str, message: bytes, is_lasting: bool) -> None:
        """A lasting message waits for a board that is away, if the server can keep it."""

    def call_roll(self) -> None:
        """Have every board say hello, unless the server has kept their hellos."""

    def forget(self, name: str) -> None: ...

    def close(self) -> None: ...


def connect_to(
    settings: Settings, folder: Path, names: Sequence[str] | None, receive: Receiver
) -> Server:
    """To the one that a board with these settings uses. `names` is None for all boards."""
    check_for_laptop(settings, folder)
    if settings.mqtt:
        return MqttBroker(settings.mqtt, folder, receive)
    assert settings.nats
    return NatsServer(settings.nats, folder, names, receive)


class MqttBroker:
    connections = 0

    def __init__(self, own: MqttSettings, folder: Path, receive: Receiver) -> None:
        self.url = own.broker
        host, port, is_secure, *_ = parse_url(self.url, ("mqtt", 1883), ("mqtts", 8883))
        client_id = "perdure-" + secrets.token_hex(7)
        client = self._client = paho.Client(CallbackAPIVersion.VERSION2, client_id)
        if own.user:
            client.username_pw_set(own.user, own.password)
        if is_secure:
            client.tls_set_context(_tls_context(folder, own.ca_file))
        client.reconnect_delay_set(1, 4)
        # None once it has subscribed, or else why it cannot.
        self._outcomes: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = lambda _, __, seen: receive(
            bytes(seen.payload), seen.retain
        )
        try:
            client.connect(host, port, keepalive=20)
            client.loop_start()
            why = self._outcomes.get(timeout=_CONNECT_SECONDS)
        except OSError as error:
            why = str(error)
        except queue.Empty:
            why = "it does not answer as an MQTT broker"
        if why:
            self.close()
            raise CommandError(f"cannot use the broker at {self.url}: {why}")

    def send(self, name: str, message: bytes, is_lasting: bool) -> None:
        topic = mqtt_topic(topic_level(name), "in")
        self._client.publish(topic, message, int(is_lasting))

    def call_roll(self) -> None:
        """The retained hellos came with the subscription."""

    def forget(self, name: str) -> None:
        topic = mqtt_topic(topic_level(name), "out")
        self._client.publish(topic, b"", 1, True).wait_for_publish(_CONNECT_SECONDS)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, client: paho.Client, *details: Any) -> None:
        _, _, code, _ = details
        if code.is_failure:
            self._outcomes.put(f"it refuses the app's user and password ({code})")
        else:
            client.subscribe(mqtt_topic("+", "out"))

    def _on_subscribe(self, *details: Any) -> None:
        _, _, _, (code,), _ = details
        refusal = f"it refuses the filter {mqtt_topic('+', 'out')}"
        self.connections += 1
        self._outcomes.put(refusal if code.is_failure else None)


class NatsServer:
    connections = 1

    def __init__(
        self,
        own: NatsSettings,
        folder: Path,
        names: Sequence[str] | None,
        receive: Receiver,
    ) -> None:
        self.url = own.servers[0]
        self._namespace = own.namespace
        self._receive = receive
        self._client = Client()
        self._first_error: Exception | None = None
        # It would print a traceback for each attempt to connect.
        logging.getLogger("nats").setLevel(logging.CRITICAL)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._wait_for(self._connect(own, folder, names))
        except (OSError, nats.errors.Error) as error:
            self.close()
            why = str(self._first_error or error) or "it does not answer"
            raise CommandError(f"cannot use the NATS server at {self.url}: {why}")

    def send(self, name: str, message: bytes, is_lasting: bool) -> None:
        self._publish(nats_subject(self._namespace, token(name), "in"), message)

    def call_roll(self) -> None:
        self._publish(roll_call_subject(self._namespace), KNOCK)

    def forget(self, name: str) -> None:
        """It keeps nothing."""

    def close(self) -> None:
        with contextlib.suppress(OSError, nats.errors.Error):
            self._wait_for(self._client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    async def _connect(
        self, own: NatsSettings, folder: Path, names: Sequence[str] | None
    ) -> None:
        is_secure = self.url.startswith("tls")
        # A server with `handshake_first` says nothing until TLS has begun.
        for is_tls_first in (False, True) if is_secure else (False,):
            try:
                client = self._client = Client()
                await client.connect(
                    list(own.servers),
                    user=own.user,
                    password=own.password,
                    token=own.token,
                    tls=_tls_context(folder, own.ca_file) if is_secure else None,
                    tls_handshake_first=is_tls_first,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=1,
                    ping_interval=10,
                    error_cb=self._note_error,
                    reconnected_cb=self._note_reconnection,
                )
                break
            except (OSError, nats.errors.Error):
                if is_tls_first or not is_secure or not self._has_said_nothing():
                    raise
                self._first_error = None
        client.options["max_reconnect_attempts"] = -1
        # No more than is needed, since a board that is listened to delays its sleep.
        for level in ["*"] if names is None else map(token, names):
            subject = nats_subject(self._namespace, level, "out")
            await client.subscribe(subject, cb=self._on_message)
        await client.flush()

    async def _on_message(self, message: Any) -> None:
        self._receive(message.data, False)

    async def _note_error(self, error: Exception) -> None:
        # Later ones are often only its consequences.
        self._first_error = self._first_error or error

    def _has_said_nothing(self) -> bool:
        error = self._first_error
        return isinstance(error, TimeoutError) or "expecting INFO" in str(error)

    async def _note_reconnection(self) -> None:
        self.connections += 1

    def _publish(self, subject: str, message: bytes) -> None:
        async def publish() -> None:
            # What is lost meanwhile is asked again, and would only be out of date.
            if self._client.is_connected:
                await self._client.publish(subject, message)

        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(publish(), self._loop)

    def _wait_for(self, work: Coroutine[Any, Any, None]) -> None:
        limited = asyncio.wait_for(work, 2 * _CONNECT_SECONDS)
        asyncio.run_coroutine_threadsafe(limited, self._loop).result()


def _tls_context(folder: Path, ca_file: str | None) -> ssl.SSLContext:
    data = (folder / ca_file).read_bytes() if ca_file else None
    return ssl.create_default_context(cadata=data and b"".join(certificates_in(data)))
