"""The actor that keeps Home Assistant up to date, and takes its commands.

Nothing is queued but marks on the entities. Each state is read as it is sent, so it is
always the latest, and an outage or a fast counter leaves no backlog.
"""

from perdure.actor.actor import Actor
from perdure.homeassistant.discovery import Discovery, is_retained
from perdure.homeassistant.entity import CHANGE, CONFIG, REPEAT
from perdure.homeassistant.record import AWAKE, Record
from perdure.mqtt.session import MqttConnected, MqttMessage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.future import Future
    from perdure.homeassistant.entity import Entity

# After a change, the next of that entity waits this long.
_QUIET_MS = 1000
# Home Assistant subscribes to a state only some time after it has its config. So all
# states are repeated, at pauses that grow fourfold.
_FIRST_REPEAT_MS = 1000
_LONGEST_REPEAT_MS = 256_000
# The next messages wait until the broker has these, which bounds the heap that they take.
_BATCH_BYTES = 600
_MESSAGES_PER_ENTITY = 3
_RETRY_MS = 1000
# A board that has been awake for this long is no longer taken for one that sleeps.
_LONGEST_WAKE_MS = 600_000
# Before a sleep, states that are older than this are sent again, so that they last.
_FRESH_MS = 5000


class Bridge(Actor):
    """Besides MQTT's events, its messages are its own methods."""

    # The last message that was sent, until the broker has it.
    _unacknowledged: "Future[None] | None" = None
    _sent_bytes = 0
    _is_woken = _is_noted = _is_drowsy = False
    # "online" follows the states, or Home Assistant would first show its old ones.
    _is_online = False
    # Whether Home Assistant is known to hear the removals.
    _is_heard = False
    _repeated_ms = _repeat_ms = 0
    _sleep_ms: "int | None" = None

    def __init__(self, system: "ActorSystem", name: "str | None", prefix: str) -> None:
        self._mqtt = system.mqtt
        self._discovery = Discovery(system.mqtt, name, prefix)
        self._record = Record(system)
        self._entities: "list[Entity]" = []
        # The ids of the entities whose removal has yet to be sent.
        self._removals: "list[str]" = []
        self._step = self._work  # Bound once, since binding takes heap.
        self._ref = system.system_guardian.spawn(lambda: self, "homeassistant", 8)
        self._mqtt.observer = self

    def add_entity(self, entity: "Entity") -> None:
        self._discovery.check_topics(entity.id)
        self.wake()
        self._entities.append(entity)
        entity.bridge, entity.due, self._is_noted = self, CONFIG, False

    def wake(self) -> None:
        if not self._is_woken and self._ref.is_alive():
            self._ref.tell_unbounded(self._step)
            self._is_woken = True

    def message_dropped(self) -> None:
        """It may have been a command, whose sender should see that nothing changed."""
        for entity in self._entities:
            if entity.verb:
                entity.mark_changed()

    def sleep_begins(self, ms: "int | None") -> None:
        self._sleep_ms = ms
        self._ref.tell_unbounded(self._prepare_for_sleep)

    def pre_start(self) -> None:
        mqtt, topic = self._mqtt, self._discovery.topic
        self.system.event_stream.subscribe(self.ref, MqttConnected)
        mqtt.subscribe(self._discovery.status_topic, self.ref, 0, retained=True)
        # At QoS 0, a broker keeps no command for a board that is away.
        mqtt.subscribe(topic("+/+", "set"), self.ref, 0)
        mqtt.subscribe(topic("+/+", "queue"), self.ref, 1)
        self.ref.tell_unbounded(self._announce)

    def receive(self, message: "Any") -> None:
        if isinstance(message, MqttConnected):
            self._announce()
        elif not isinstance(message, MqttMessage):
            message()
        elif message.topic != self._discovery.status_topic:
            entity = self._addressee(message.topic)
            try:
                if entity:
                    entity.obey(message.payload)
            except ValueError as error:
                entity.log("ignores %r: %s" % (message.payload[:40], error))
            except Exception as error:
                entity.log("could not carry out a command", error)
        elif message.payload == b"online" and not message.retained:
            self._announce()
            self._is_heard = True

    def _addressee(self, topic: str) -> "Any":
        """Whatever comes of the command, the entity's state is reported at once."""
        for entity in self._entities:
            if entity.verb and topic == self._discovery.topic(entity.id, entity.verb):
                entity.due |= REPEAT
                self.wake()
                return entity
        self.system.log(self.ref, "has no entity for %r" % topic[:80])
        return None

    def _announce(self) -> None:
        self._unacknowledged = None
        self._is_noted = self._is_heard = self._is_online = False
        self._mark_all(CONFIG)
        self._is_woken = False
        self.wake()

    def _mark_all(self, due: int) -> None:
        self._repeated_ms = self.system.toolbox.now_ms()
        for entity in self._entities:
            entity.due |= due

    def _prepare_for_sleep(self) -> None:
        self._is_drowsy = True
        for entity in self._entities:
            entity.make_safe()
        if self._record.note_sleep(self._sleep_ms):
            self._mark_all(CONFIG)
        elif self.system.toolbox.now_ms() - self._repeated_ms > _FRESH_MS:
            self._mark_all(REPEAT)
        self.wake()

    def _work(self) -> None:
        self._is_woken = False
        if not self._mqtt.connected:
            return
        now_ms = self.system.toolbox.now_ms()
        if not self._is_noted:
            self._removals = self._record.note_entities(self._entities)
            self._is_noted = True
        next_ms = self._repeat_if_due(now_ms)
        for entity in self._entities:
            next_ms = min(next_ms, entity.poll(now_ms) or next_ms)
        if self._unacknowledged is None:
            next_ms = min(next_ms, self._send_batch(now_ms) or next_ms)
        # Not `_work` itself, since the store needs the stack that a timer's frames take.
        self.start_timer("work", self.wake, max(next_ms - now_ms, 1))

    def _repeat_if_due(self, now_ms: int) -> int:
        """Returns the `now_ms` of the next repeat."""
        record = self._record
        if (
            now_ms > _LONGEST_WAKE_MS
            and not self._is_drowsy
            and record.set_expiry(AWAKE)
        ):
            self._mark_all(CONFIG)
        longest_ms = _LONGEST_REPEAT_MS
        if record.expiry_s > 0:
            longest_ms = min(longest_ms, record.expiry_s * 500)
        if now_ms >= self._repeated_ms + self._repeat_ms and not self._is_drowsy:
            self._mark_all(REPEAT)
            self._repeat_ms = min(4 * self._repeat_ms or _FIRST_REPEAT_MS, longest_ms)
        return max(self._repeated_ms + self._repeat_ms, now_ms + _FIRST_REPEAT_MS)

    def _send_batch(self, now_ms: int) -> "int | None":
        """Returns the `now_ms` at which more can be sent, unless the broker's answer or
        a change will say so."""
        if self._mqtt.free_requests() < _MESSAGES_PER_ENTITY:
            return now_ms + _RETRY_MS
        self._sent_bytes, next_ms = 0, None
        for entity in self._entities:
            is_full = self._mqtt.free_requests() < _MESSAGES_PER_ENTITY
            if is_full or self._sent_bytes > _BATCH_BYTES:
                break
            is_quiet = now_ms < entity.quiet_until_ms and not self._is_drowsy
            if entity.due == CHANGE and is_quiet:
                next_ms = min(next_ms or entity.quiet_until_ms, entity.quiet_until_ms)
            elif entity.due:
                self._send_entity(entity, now_ms)
        if not self._sent_bytes and self._is_online:
            self._send_removal()
        elif not (self._is_online or any(each.due & CONFIG for each in self._entities)):
            if self._mqtt.free_requests():
                self._send(self._mqtt.topic_prefix + "/status", "online", True)
                self._is_online = True
        sent = self._unacknowledged
        if sent is not None:
            self.system.when_done(sent, lambda _, __: self._acknowledged(sent))
        return next_ms

    def _send_entity(self, entity: "Entity", now_ms: int) -> None:
        discovery, expiry_s = self._discovery, self._record.expiry_s
        # First, since an interrupt's callback may change it from here on.
        due, entity.due = entity.due, 0
        retain = is_retained(entity, expiry_s)
        topic, payload = discovery.state_topic(entity.id, retain), entity.payload()
        if due & CONFIG:
            if retain and payload is not None:  # Over one from earlier sleeps.
                self._send(topic, payload, True)
            config = discovery.config(entity, expiry_s)
            self._send(discovery.config_topic(entity.id), config, True)
            self._repeated_ms, self._repeat_ms = now_ms, _FIRST_REPEAT_MS
        if entity.component == "event" and not self._is_online:
            entity.due |= CHANGE
        elif payload is not None:
            self._send(topic, payload, retain)
            if due & CHANGE:
                entity.quiet_until_ms = now_ms + _QUIET_MS
            entity.payload_sent()

    def _send_removal(self) -> None:
        """Home Assistant keeps an entity that was removed while it was down, and then
        ignores its removal. So when it next starts, it is given a stand-in to remove.
        """
        discovery = self._discovery
        if self._removals:
            gone = self._removals.pop()
            if self._is_heard:
                self._send(
                    discovery.config_topic(gone), discovery.stand_in(gone), False
                )
            self._send(discovery.config_topic(gone), "", True)
            self._send(discovery.state_topic(gone, True), "", True)
        elif self._is_heard:
            self._is_heard = False
            self.ref.tell_unbounded(lambda: self._record.forget_removed(self._entities))

    def _send(self, topic: str, payload: str, retain: bool) -> None:
        self._unacknowledged = self._mqtt.publish_once(topic, payload.encode(), retain)
        self._sent_bytes += len(topic) + len(payload)

    def _acknowledged(self, sent: "Future[None]") -> None:
        if sent is self._unacknowledged:
            self.wake()
            self._unacknowledged = None
