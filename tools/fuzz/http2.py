"""The HTTP/2 session's target. An input is a server's bytes, after one that picks a
request. `AGAIN` separates the responses on one connection.
"""

import random
from contextlib import suppress
from typing import NamedTuple

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h2.settings
import httpx
from hpack import Encoder
from hyperframe import frame as wire

from streamkeel.net.http2_frames import HEADER_BYTES, WholeFrames
from streamkeel.net.http2_session import MAX_HEAD_BYTES, WINDOW_BYTES, Http2Session

from .exchanges import AGAIN, pieces_of, read_size

_UPLOADS = (b"", b"{}", bytes(70_000))  # the last does not fit the first window
# An input is too short to outrun the shortcut's tally, so a frame of this type, which
# HTTP/2 does not have, stands for much data.
_BULK = b"\0\0\0\xbb\0\0\0\0\1"
_MUCH_DATA = wire.DataFrame(1, b"x" * 6000).serialize() * 3
_MOST_BULKS = 4


class Outcome(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    is_complete: bool


def check(data: bytes) -> None:
    """Nothing raises, the reads do not matter, and the shortcut past h2 is unseen."""
    upload = _UPLOADS[sum(data[:1]) % len(_UPLOADS)]
    responses = data[1:].replace(_BULK, _MUCH_DATA, _MOST_BULKS).split(AGAIN)
    outcomes, rest = _by_session(upload, responses, 2**30)
    in_pieces = _by_session(upload, responses, read_size(data))
    assert (outcomes, rest) == in_pieces, "the result depends on where the reads end"
    for ours, theirs in zip(outcomes, _by_h2(upload, responses), strict=False):
        if ours.is_complete:
            assert ours == theirs, "h2 alone gives another response"
        else:
            assert theirs.body.startswith(ours.body), "h2 alone gives another body"
        if theirs.is_complete and not _has_goaway(responses):
            is_refused = not ours.status  # we ask more of a greeting and a status
            assert is_refused or ours.is_complete, "h2 alone gives it whole"


def _by_session(
    upload: bytes, responses: list[bytes], size: int
) -> tuple[list[Outcome], list[object]]:
    """Each response, and all else that a transport or a server could see."""
    session, outcomes, rest = Http2Session(), [], []
    for response in responses:
        request = httpx.Request("POST", "https://a/", stream=httpx.ByteStream(upload))
        stream = session.begin(request)
        _upload(session)
        for piece in pieces_of(response, size):
            session.receive(piece)
        _upload(session)
        if not stream.is_over:
            session.ping()
        body = b"".join(stream.pieces)
        outcomes.append(Outcome(stream.status, stream.headers, body, stream.complete))
        rest += [repr(stream.error), {*session.lessons}, session.data_to_send()]
        if not session.is_reusable:
            break
    return outcomes, rest


def _upload(session: Http2Session) -> None:
    while session.upload():
        pass


class _PlainConnection(h2.connection.H2Connection):
    def _receive_goaway_frame(self, frame):
        return [], []  # or h2 would drop the streams that may still finish


def _by_h2(upload: bytes, responses: list[bytes]):
    """h2 loses the events of a read that it fails in, so it gets a frame at a time."""
    connection = _PlainConnection(h2.config.H2Configuration(client_side=True))
    connection.local_settings = h2.settings.Settings(
        initial_values={
            h2.settings.SettingCodes.ENABLE_PUSH: 0,
            h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: WINDOW_BYTES,
            h2.settings.SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
        }
    )
    connection.initiate_connection()
    connection.increment_flow_control_window(WINDOW_BYTES)
    fields = {":method": "POST", ":scheme": "https", ":authority": "a", ":path": "/"}
    unread = b""
    for response in responses:
        number, events = connection.get_next_available_stream_id(), []
        frames, unread = _frames_in(unread + response)
        with suppress(Exception):  # h2 has more ways to fail than its own errors
            is_all_sent = upload is not _UPLOADS[-1]
            connection.send_headers(number, list(fields.items()), is_all_sent)
            for frame in frames:
                if frame[3] <= wire.ContinuationFrame.type:  # we know no extension
                    events += connection.receive_data(frame)
        yield _outcome([e for e in events if getattr(e, "stream_id", 0) == number])


def _outcome(events: list[h2.events.Event]) -> Outcome:
    status, headers, body = 0, [], b""
    for event in events:
        if isinstance(event, h2.events.ResponseReceived):
            with suppress(ValueError):
                status = int(dict(event.headers)[b":status"])
            headers = [tuple(pair) for pair in event.headers if pair[0][:1] != b":"]
        elif isinstance(event, h2.events.DataReceived):
            body += event.data
        elif isinstance(event, h2.events.StreamEnded):
            return Outcome(status, headers, body, True)
        elif isinstance(event, h2.events.StreamReset):
            break
    return Outcome(status, headers, body, False)


def _frames_in(data: bytes) -> tuple[list[bytes], bytes]:
    frames = []
    while len(data) >= (end := HEADER_BYTES + int.from_bytes(data[:3])):
        frames.append(data[:end])
        data = data[end:]
    return frames, data


def _has_goaway(responses: list[bytes]) -> bool:
    frames, _ = _frames_in(b"".join(responses))
    return any(frame[3] == wire.GoAwayFrame.type for frame in frames)


def seeds() -> list[bytes]:
    greeting = wire.SettingsFrame(settings={3: 100, 4: 2**20, 5: 2**15}).serialize()
    head, end = _head(1, ":status 200", "a b"), _data(1, b"", "END_STREAM")
    words = _data(1, b"A keel ") + _data(1, b"keeps it upright.")
    block = Encoder().encode([("grpc-status", "0")])
    trailers = wire.HeadersFrame(1, block[:3], flags=["END_STREAM"]).serialize()
    trailers += wire.ContinuationFrame(1, block[3:], flags=["END_HEADERS"]).serialize()
    asides = [
        wire.PingFrame(opaque_data=bytes(8)),
        wire.PingFrame(opaque_data=bytes(8), flags=["ACK"]),
        wire.SettingsFrame(flags=["ACK"]),
        wire.WindowUpdateFrame(0, 70_000),
        wire.WindowUpdateFrame(1, 70_000),
        wire.RstStreamFrame(1, 7),
        wire.GoAwayFrame(0, 1, 11, b"too_many_pings"),
        wire.PriorityFrame(1),
        wire.DataFrame(1, b"padded", pad_length=3, flags=["PADDED"]),
        wire.PushPromiseFrame(1, 2, block, flags=["END_HEADERS"]),
        wire.AltSvcFrame(1, field=b"h3"),
    ]
    second = _head(3, ":status 429") + _data(3, b"{}") + _data(3, b"", "END_STREAM")
    responses = [
        head + words + end + AGAIN + second,
        head + _BULK + words + _BULK + end,
        head + words + trailers,
        _head(1, ":status 103") + head + words + end,
        _head(1, ":status 200", "content-length 24") + words + end,
        *(head + words + aside.serialize() + words + end for aside in asides),
    ]
    found = [bytes([n]) + greeting + response for n, response in enumerate(responses)]
    return [*found, b"\0HTTP/1.1 400 Bad Request\r\n\r\n"]


def _head(number: int, *fields: str) -> bytes:
    block = Encoder().encode([field.split() for field in fields], huffman=False)
    return wire.HeadersFrame(number, block, flags=["END_HEADERS"]).serialize()


def _data(number: int, payload: bytes, *flags: str) -> bytes:
    return wire.DataFrame(number, payload, flags=flags).serialize()


class FrameMutator:
    """Edits that keep the frames' lengths right, as edits of bytes seldom do."""

    def __init__(self, words: list[str], seeds: list[bytes]) -> None:
        self._frames = [f for seed in seeds for f in WholeFrames().split(seed[1:])]

    def __call__(self, data: bytes, chance: random.Random) -> bytes | None:
        responses = data[1:].split(AGAIN)
        which = chance.randrange(len(responses))
        frames, rest = _frames_in(responses[which])
        if not frames or chance.random() < 0.3:
            return None
        at = chance.randrange(len(frames))
        frames[at] = self._edited(frames[at], chance.choice(frames), chance)
        responses[which] = b"".join(frames) + rest
        return data[:1] + AGAIN.join(responses)

    def _edited(self, frame: bytes, sibling: bytes, chance: random.Random) -> bytes:
        head, payload = bytearray(frame[3:HEADER_BYTES]), frame[HEADER_BYTES:]
        match chance.randrange(7):
            case 0:
                return b""
            case 1:
                return sibling + frame
            case 2:
                return frame + chance.choice(self._frames)
            case 3:
                head[0] = chance.randrange(17)  # the type
            case 4:
                head[1] ^= chance.choice([1, 4, 8, 32])  # a flag
            case 5:
                head[-1] = chance.randrange(6)  # the stream
            case _:
                at = chance.randint(0, len(payload))
                new = chance.randbytes(chance.randrange(3))
                payload = payload[:at] + new + payload[at + chance.randrange(3) :]
        return len(payload).to_bytes(3) + head + payload
