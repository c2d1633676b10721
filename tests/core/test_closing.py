"""Over real TCP, closing never costs a client the end of its reply."""

import socket

import pytest
import trio
import trio.testing

from streamkeel.net.connection import Connection

REQUEST = b"POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\n{}"
BODY = b"x" * 2_000  # after a large one, every client is waited for


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname(), timeout=5)
        return client, Connection(listener.accept()[0])


def read_to_the_end(client):
    with client, client.makefile("rb") as file:
        return file.read()


async def answer(connection):
    await connection.read_head()
    await connection.read_body(lambda size: None)
    connection.respond(200, BODY, [])


async def test_a_client_that_has_sent_all_is_not_waited_for():
    client, connection = tcp_pair()
    client.sendall(REQUEST)
    await answer(connection)
    with trio.testing.assert_no_checkpoints():
        await connection.close()
    assert read_to_the_end(client).endswith(BODY)


@pytest.mark.parametrize("early", [b"\r\n", b""], ids=["with it", "after it"])
async def test_a_client_that_sends_more_than_its_request_gets_no_reset(early):
    client, connection = tcp_pair()
    client.sendall(REQUEST + early)
    await answer(connection)
    if not early:
        client.sendall(b"\r\n")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(connection.close)
        await trio.testing.wait_all_tasks_blocked()
        for _ in range(2):  # a reset would fail the second
            client.sendall(REQUEST)
            await trio.testing.wait_all_tasks_blocked()
        assert read_to_the_end(client).endswith(BODY)
