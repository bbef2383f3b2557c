import asyncio

from nats_support import Member, fresh_name

from perdure import PENDING
from perdure.nats import MessageTooLarge, NatsError, NatsUnavailable, NoResponders
from support.checks import raises


def echo(client):
    subject = fresh_name()
    client.subscribe(subject, lambda m: client.publish(m.reply, m.data, m.headers))
    return subject


def test_what_is_sent_before_the_connection_arrives_in_order():
    with Member() as member:
        client, subject, seen = member.client, fresh_name(), []
        client.subscribe(subject + ".*", seen.append)
        for data in b"", b"\r\n", b"x" * 3000:
            assert client.publish(subject + ".é", data)
        assert not client.connected
        member.until(lambda: len(seen) == 3)
        assert [message.data for message in seen] == [b"", b"\r\n", b"x" * 3000]
        assert (seen[0].subject, seen[0].reply) == (subject + ".é", None)
        assert (client.connected, client.error, client.dropped) == (True, None, {})


def test_a_request_gets_its_reply_with_headers():
    with Member() as member:
        asking = member.client.request(
            echo(member.client), b"hi", {"A": "b: c"}, 60_000
        )
        reply = member.wait(asking)
        assert (reply.data, reply.headers) == (b"hi", {"A": "b: c"})


def test_a_request_fails_if_nobody_listens_or_answers():
    with Member() as member:
        client, subject = member.client, fresh_name()
        with raises(NoResponders):
            member.wait(client.request(subject, timeout_ms=60_000))
        number = client.subscribe(subject, lambda message: None)
        with raises(NatsUnavailable, "no reply came in time"):
            member.wait(client.request(subject, timeout_ms=30))
        client.unsubscribe(number)
        with raises(NoResponders):
            member.wait(client.request(subject, timeout_ms=60_000))
        assert not client._requests


def test_a_queue_gets_each_message_once():
    with Member() as member:
        client, subject, seen = member.client, fresh_name(), []
        for _ in range(2):
            client.subscribe(subject, seen.append, "workers")
        for number in range(20):
            client.publish(subject, b"%d" % number)
        member.wait(client.request(echo(client), timeout_ms=60_000))
        assert [int(message.data.decode()) for message in seen] == list(range(20))


def test_a_handler_that_fails_or_refuses_is_counted_and_the_rest_go_on():
    with Member() as member:
        client, subject = member.client, fresh_name()
        client.subscribe(subject, lambda message: 1 // 0)
        client.subscribe(subject, lambda message: False)
        client.publish(subject)
        member.wait(client.request(echo(client), timeout_ms=60_000))
        assert client.dropped == {"handler failed": 1, "not taken": 1}


def test_what_has_no_room_is_refused_and_counted():
    with Member(max_message_bytes=4096, buffer_bytes=2048) as member:
        client, subject = member.client, fresh_name()
        assert not client.publish(subject, bytes(4097))
        with raises(MessageTooLarge):
            client.request(subject, bytes(4097)).poll()
        taken = [client.publish(subject, bytes(900)) for _ in range(3)]
        assert taken == [True, True, False]
        assert client.dropped == {"too large": 1, "unsent": 1}


def test_closing_fails_what_waits_and_what_follows():
    with Member() as member:
        waiting = member.client.request("a")
        member.client.close()
        for future in waiting, member.client.request("a"):
            with raises(NatsError, "closed"):
                future.poll()
        assert member.system._polled == ()


def rally(member, done):
    """Twenty round trips, each begun by the last, and no timer to help them."""
    client, subject = member.client, fresh_name()

    def hit(message):
        if len(message.data) == 20:
            return done()
        client.publish(subject, message.data + b".")

    client.subscribe(subject, hit)
    client.publish(subject)


def test_a_socket_wakes_run_forever():
    member = Member(ping_ms=600_000)
    rally(member, member.system.shutdown)
    member.system.run_forever()
    assert not member.client.connected


def test_a_socket_wakes_the_system_under_asyncio():
    member = Member(ping_ms=600_000)

    async def main():
        task = asyncio.create_task(member.system.run())
        subject = echo(member.client)
        for data in b"1", b"2":
            await asyncio.sleep(0.01)  # The system goes to sleep meanwhile.
            assert (
                await member.client.request(subject, data, None, 60_000)
            ).data == data
        rally(member, member.system.shutdown)
        await task

    asyncio.run(main())


def test_run_until_idle_serves_the_socket():
    with Member() as member:
        future = member.client.request(echo(member.client), b"x", None, 60_000)
        while future.poll() is PENDING:
            member.system.run_until_idle()
        assert future.poll().data == b"x"


def test_an_idle_connection_lets_the_system_sleep():
    with Member(ping_ms=600_000) as member:
        member.wait(member.client.request(echo(member.client), timeout_ms=60_000))
        system, sleeps = member.system, []
        sleep = system.toolbox.sleep
        system.toolbox.sleep = lambda *args: sleeps.append(sleep(*args))
        system.run_for(100)
        assert 1 <= len(sleeps) <= 4, len(sleeps)


def test_what_is_published_just_before_a_shutdown_arrives():
    with Member() as watcher:
        subject, seen = fresh_name(), []
        watcher.client.subscribe(subject, lambda message: seen.append(message.data))
        round_trip = echo(watcher.client)
        watcher.wait(watcher.client.request(round_trip, timeout_ms=60_000))
        for _ in range(20):
            with Member() as leaver:
                # So that the server has messages to deliver to a client that has
                # closed.
                leaver.client.subscribe(subject, id)
                leaver.until(lambda: leaver.client.connected)
                for number in range(200):
                    assert leaver.client.publish(subject, b"%d" % number)
            watcher.wait(watcher.client.request(round_trip, timeout_ms=60_000))
            assert len(seen) == 200
            seen.clear()
