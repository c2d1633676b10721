"""HTTP/2 frames that the fuzzer found."""

import httpx
import pytest
from hpack import Encoder
from hyperframe import frame as wire

from streamkeel.net.http2_session import Http2Session


def stream_after(*frames, fields=()):
    session = Http2Session()
    request = httpx.Request("GET", "https://a/", stream=httpx.ByteStream(b""))
    stream = session.begin(request)
    block = Encoder().encode([(":status", "200"), *fields])
    head = wire.HeadersFrame(1, block, flags=["END_HEADERS"])
    for frame in (wire.SettingsFrame(), head, wire.DataFrame(1, b"One."), *frames):
        session.receive(frame if isinstance(frame, bytes) else frame.serialize())
    return stream


@pytest.mark.parametrize("kind", [10, 11, 12, 16, 255])
def test_an_extensions_frame_is_ignored(kind):
    extension = bytes([0, 0, 0, kind, 0, 0, 0, 0, 0])
    stream = stream_after(extension, wire.DataFrame(1, b"Two.", flags=["END_STREAM"]))
    assert (stream.pieces, stream.complete) == ([b"One.", b"Two."], True)


@pytest.mark.parametrize("opening", [wire.HeadersFrame(1), wire.PushPromiseFrame(1, 2)])
def test_no_data_is_taken_inside_a_block_of_fields(opening):
    stream = stream_after(opening, wire.DataFrame(1, b"Two."))
    assert stream.pieces == [b"One."]
    assert stream.error


def test_no_data_is_taken_beyond_the_stated_length():
    stream = stream_after(wire.DataFrame(1, b"Two."), fields=[("content-length", "4")])
    assert stream.pieces == [b"One."]
    assert stream.error
