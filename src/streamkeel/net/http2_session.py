"""The client's side of an HTTP/2 connection, with no I/O and no clock."""

import logging
from enum import Enum, auto

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import httpx
from h2.errors import ErrorCodes
from h2.settings import SettingCodes, Settings
from hyperframe.frame import (
    ContinuationFrame,
    Frame,
    GoAwayFrame,
    HeadersFrame,
    PushPromiseFrame,
    SettingsFrame,
)

from streamkeel.core.failure import Headers
from streamkeel.net.http2_frames import DataTally, WholeFrames
from streamkeel.net.transport import NotProcessed

WINDOW_BYTES = 2**20  # how far a server may run ahead of our reading
MAX_HEAD_BYTES = 256 * 1024
_UPLOAD_BATCH_BYTES = 256 * 1024
_FRAME_TYPE_OFFSET = 3
# An extension's frame is to be ignored, but h2 fails on some, such as ORIGIN.
_LAST_STANDARD_TYPE = ContinuationFrame.type
_OPENING_FIELDS = (HeadersFrame.type, PushPromiseFrame.type)
# h2 itself drops Connection, Keep-Alive, Proxy-Connection, Transfer-Encoding, Upgrade.
_NOT_SENT = (b"host", b"te")
# What a server says when HTTP/2 itself has failed, and not the reply or the link.
_HTTP2_FAULTS = (
    ErrorCodes.PROTOCOL_ERROR,
    ErrorCodes.FLOW_CONTROL_ERROR,
    ErrorCodes.FRAME_SIZE_ERROR,
    ErrorCodes.COMPRESSION_ERROR,
    ErrorCodes.INADEQUATE_SECURITY,
    ErrorCodes.HTTP_1_1_REQUIRED,
)
_REFUSALS = (ErrorCodes.REFUSED_STREAM, ErrorCodes.HTTP_1_1_REQUIRED)

logging.getLogger("hpack").setLevel(logging.INFO)  # below that it logs every header


class Lesson(Enum):
    """What a connection has shown of its server."""

    BROKEN_HTTP2 = auto()
    TOO_MANY_PINGS = auto()


class Http2Stream:
    """One request and its response. It ends `complete`, or with an `error`."""

    def __init__(self, number: int, body: bytes) -> None:
        self.number = number
        self.unsent = memoryview(body)
        self.sent = 0
        self.arrived = 0  # of the bytes sent, those that the server is known to have
        self.status = 0
        self.headers: Headers = []
        self.pieces: list[bytes] = []
        self.complete = False
        self.error: httpx.TransportError | None = None

    @property
    def is_over(self) -> bool:
        return self.complete or self.error is not None

    def fail(self, error: httpx.TransportError) -> None:
        """What follows the end of a response spoils only the connection."""
        if not self.is_over:
            self.error = error

    def refuse(self, reason: str) -> None:
        if self.status:  # so it was processed, whatever the server says
            self.fail(httpx.RemoteProtocolError(reason))
        else:
            self.fail(NotProcessed(reason))


class _Connection(h2.connection.H2Connection):
    """h2 takes any GOAWAY for the end, though the streams it names may still finish."""

    def _receive_goaway_frame(
        self, frame: GoAwayFrame
    ) -> tuple[list[Frame], list[h2.events.Event]]:
        event = h2.events.ConnectionTerminated()
        event.error_code = frame.error_code
        event.last_stream_id = frame.last_stream_id
        event.additional_data = frame.additional_data
        return [], [event]

    def release(self) -> None:
        """Its table of its own methods would leave it to the cycle collector."""
        vars(self).pop("_frame_dispatch_table", None)


class Http2Session:
    """Turns the server's bytes into the state of one `stream` at a time.

    After any call there may be `data_to_send`. Nothing here raises: a failure is the
    stream's `error`, and what it says of the server is among the `lessons`.
    """

    def __init__(self) -> None:
        self.stream = Http2Stream(0, b"")
        self.lessons: set[Lesson] = set()
        self._frames = WholeFrames()
        self._tally: DataTally | None = None  # once the response's head has come
        self._first_bytes = b""
        self._is_ending = False
        self._h2_has_closed = False
        self._owes_first_pong = False
        self._h2 = _Connection(h2.config.H2Configuration(client_side=True))
        self._h2.local_settings = Settings(
            client=True,
            initial_values={
                SettingCodes.ENABLE_PUSH: 0,
                SettingCodes.INITIAL_WINDOW_SIZE: WINDOW_BYTES,
                SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
            },
        )
        self._h2.decoder.max_header_list_size = MAX_HEAD_BYTES
        self._h2.initiate_connection()
        widening = WINDOW_BYTES - self._h2.inbound_flow_control_window
        self._h2.increment_flow_control_window(widening)

    @property
    def was_greeted(self) -> bool:
        return len(self._first_bytes) > _FRAME_TYPE_OFFSET

    @property
    def is_reusable(self) -> bool:
        if self._is_ending or self.stream.unsent:
            return False
        if self._h2.remote_settings.max_concurrent_streams == 0:
            return False
        return self.stream.complete

    def close(self) -> None:
        """It can receive nothing afterwards."""
        self._h2.release()

    def data_to_send(self) -> bytes:
        return self._h2.data_to_send()

    def begin(self, request: httpx.Request) -> Http2Stream:
        assert isinstance(request.stream, httpx.ByteStream)
        number = self._h2.get_next_available_stream_id()
        self.stream = stream = Http2Stream(number, b"".join(request.stream))
        self._tally = None
        try:
            self._h2.send_headers(number, _fields(request), not stream.unsent)
        except h2.exceptions.ProtocolError:
            stream.refuse("HTTP/2 cannot carry one of the request's headers")
            self._give_up_http2()
        return stream

    def upload(self) -> bool:
        """Frame more of the request. False if none is left, or no window is open."""
        stream = self.stream
        if stream.is_over or not stream.unsent:
            return False
        window = self._h2.local_flow_control_window(stream.number)
        size = min(window, len(stream.unsent), _UPLOAD_BATCH_BYTES)
        if size <= 0:
            return False
        batch, stream.unsent = stream.unsent[:size], stream.unsent[size:]
        stream.sent += size
        frame_size = self._h2.max_outbound_frame_size
        for start in range(0, size, frame_size):
            self._h2.send_data(stream.number, bytes(batch[start : start + frame_size]))
        if not stream.unsent:
            self._h2.end_stream(stream.number)
            stream.unsent = memoryview(b"")  # an empty slice would keep the body alive
        return True

    def ping(self) -> None:
        """The answer repeats the payload, and so tells how much has arrived."""
        self._h2.ping(self.stream.sent.to_bytes(8))

    def ping_first(self) -> None:
        """Ahead of any request. A server that answers only that ignores pings."""
        self._owes_first_pong = True
        self.ping()

    def miss_pong(self) -> None:
        if self._owes_first_pong and self.stream.status:
            self.lessons.add(Lesson.BROKEN_HTTP2)
        self.lose(httpx.ReadTimeout("a PING got no answer"))

    def lose(self, error: httpx.TransportError) -> None:
        self._is_ending = True
        self.stream.fail(error)

    def receive(self, data: bytes) -> None:
        if not self.was_greeted:
            self._check_greeting(data)
        for frame in self._frames.split(data):
            tally = None if self.stream.is_over else self._tally
            if tally and (payload := tally.take(frame)):
                self.stream.pieces.append(payload)
            elif frame[_FRAME_TYPE_OFFSET] <= _LAST_STANDARD_TYPE:
                self._catch_up()
                if frame[_FRAME_TYPE_OFFSET] in _OPENING_FIELDS:
                    self._tally = None  # no data may stand among trailers
                for event in self._events_of(frame):
                    self._on_event(event)

    def _catch_up(self) -> None:
        if self._tally and (stand_in := self._tally.stand_in()):
            for event in self._events_of(stand_in):
                if isinstance(event, h2.events.DataReceived):
                    self._acknowledge(event)

    def _events_of(self, frame: bytes) -> list[h2.events.Event]:
        if self._h2_has_closed:  # it would find fault with any frame
            return []
        try:
            return self._h2.receive_data(frame)
        except h2.exceptions.InvalidBodyLengthError:
            self.lose(httpx.RemoteProtocolError("the response was cut short"))
        except h2.exceptions.ProtocolError:
            self._give_up_http2()
        self._h2_has_closed = True
        return []

    def _check_greeting(self, data: bytes) -> None:
        """h2 would take the text of an HTTP/1.1 response for a long frame, and wait."""
        self._first_bytes += data[: _FRAME_TYPE_OFFSET + 1]
        if not self.was_greeted:
            return
        if self._first_bytes[_FRAME_TYPE_OFFSET] != SettingsFrame.type:
            self.stream.refuse("it agreed to HTTP/2, and does not speak it")
            self._give_up_http2()

    def _on_event(self, event: h2.events.Event) -> None:
        stream = self.stream
        if isinstance(event, h2.events.ConnectionTerminated):
            return self._on_goaway(event)
        if isinstance(event, h2.events.PingAckReceived):
            return self._on_pong(event.ping_data)
        if stream.is_over:
            return
        match event:
            case h2.events.DataReceived(stream_id=stream.number):
                self._on_data(event)
            case h2.events.ResponseReceived(stream_id=stream.number):
                self._on_head([(name, value) for name, value in event.headers])
            case h2.events.StreamEnded(stream_id=stream.number):
                stream.complete = True
            case h2.events.StreamReset(stream_id=stream.number):
                self._on_reset(event.error_code)

    def _on_pong(self, payload: bytes) -> None:
        self._owes_first_pong = False
        self.stream.arrived = max(self.stream.arrived, int.from_bytes(payload))

    def _on_head(self, fields: Headers) -> None:
        stream = self.stream
        status = dict(fields)[b":status"]
        if len(status) != 3 or not status.isdigit() or int(status) < 200:
            return self._give_up_http2()
        stream.status = int(status)
        stream.headers = [pair for pair in fields if not pair[0].startswith(b":")]
        stream.arrived = stream.sent
        if b"content-length" not in dict(fields):  # which h2 checks at each frame
            self._tally = DataTally(stream.number)

    def _on_data(self, event: h2.events.DataReceived) -> None:
        if event.data:
            self.stream.pieces.append(event.data)
        self._acknowledge(event)

    def _acknowledge(self, event: h2.events.DataReceived) -> None:
        """At once: the socket is read only when the last pieces have been taken."""
        size = event.flow_controlled_length
        self._h2.acknowledge_received_data(size, event.stream_id)

    def _on_reset(self, code: int) -> None:
        if code in _REFUSALS:
            self.stream.refuse("it refused the stream")
        if code in _HTTP2_FAULTS:
            self._give_up_http2()
        self.lose(httpx.RemoteProtocolError("it reset the stream"))

    def _on_goaway(self, event: h2.events.ConnectionTerminated) -> None:
        self._is_ending = True
        if self.stream.number > (event.last_stream_id or 0):
            self.stream.refuse("it is closing the connection")
        if event.error_code in _HTTP2_FAULTS:
            self._give_up_http2()
        if event.error_code == ErrorCodes.ENHANCE_YOUR_CALM:
            self.lessons.add(Lesson.TOO_MANY_PINGS)
        if event.additional_data == b"too_many_pings":
            self.lessons.add(Lesson.TOO_MANY_PINGS)

    def _give_up_http2(self) -> None:
        self.lessons.add(Lesson.BROKEN_HTTP2)
        self.lose(httpx.RemoteProtocolError("its HTTP/2 failed"))


def _fields(request: httpx.Request) -> Headers:
    return [
        (b":method", request.method.encode()),
        (b":scheme", request.url.raw_scheme),
        (b":authority", request.url.netloc),
        (b":path", request.url.raw_path),
        *(pair for pair in request.headers.raw if pair[0].lower() not in _NOT_SENT),
    ]
