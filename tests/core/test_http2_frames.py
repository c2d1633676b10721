"""The shortcut past h2 changes nothing that a server or the reader can see."""

import random

import h2.config
import h2.connection
import httpx
import pytest

from streamkeel.net.http2_session import WINDOW_BYTES, Http2Session


class Link:
    """A session, and h2's own server, whose bytes come in pieces of any size."""

    def __init__(self, seed=0):
        self.chance = random.Random(seed)
        self.session = Http2Session()
        config = h2.config.H2Configuration(client_side=False)
        self.server = h2.connection.H2Connection(config)
        self.server.initiate_connection()

    def ask(self, *headers):
        request = httpx.Request("GET", "https://a/", stream=httpx.ByteStream(b""))
        stream = self.session.begin(request)
        self.carry()
        self.server.send_headers(stream.number, [(":status", "200"), *headers])
        return stream

    def carry(self):
        data = self.server.data_to_send()
        while data:
            size = self.chance.choice([1, 8, 9, 10, 500, 65_536])
            self.session.receive(data[:size])
            data = data[size:]
        self.server.receive_data(self.session.data_to_send())


@pytest.mark.parametrize("seed", range(5))
def test_replies_larger_than_the_window_arrive_whole(seed):
    link = Link(seed)
    chance = link.chance
    for _ in range(2):
        stream, sent = link.ask(), bytearray()
        while len(sent) < 2 * WINDOW_BYTES:
            size = chance.choice([0, 1, 100, 9_000, 16_384])
            padding = chance.choice([None, None, None, 7]) if size < 16_384 else None
            data = chance.randbytes(size)
            link.server.send_data(stream.number, data, pad_length=padding)
            sent += data
            if chance.random() < 0.05:
                link.server.ping(bytes(8))
            link.carry()
        link.server.end_stream(stream.number)
        link.carry()
        assert stream.complete
        assert b"".join(stream.pieces) == sent
        assert link.session.is_reusable


@pytest.mark.parametrize(("length", "is_whole"), [(5, False), (6, True), (7, False)])
def test_the_stated_length_is_still_checked(length, is_whole):
    link = Link()
    stream = link.ask(("content-length", str(length)))
    link.server.send_data(stream.number, b"abc")
    link.server.send_data(stream.number, b"def")
    link.server.end_stream(stream.number)
    link.carry()
    assert stream.complete is is_whole
    assert (stream.error is None) is is_whole


def test_nothing_is_taken_after_a_reset():
    link = Link()
    stream = link.ask()
    link.server.send_data(stream.number, b"abc")
    link.carry()
    link.server.send_data(stream.number, b"late")
    late = link.server.data_to_send()
    link.server.reset_stream(stream.number)
    link.session.receive(link.server.data_to_send() + late)
    assert stream.pieces == [b"abc"]
    assert stream.error


def test_frames_after_a_short_response_are_no_sign_of_broken_http2():
    link = Link()
    stream = link.ask(("content-length", "9"))
    link.server.send_data(stream.number, b"abc", end_stream=True)
    link.server.ping(bytes(8))
    link.session.receive(link.server.data_to_send())
    assert "cut short" in str(stream.error)
    assert not link.session.lessons
