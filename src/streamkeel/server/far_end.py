"""This gateway as the far end of a relay pair: the path of a held reply."""

import math
import re
from collections.abc import Callable
from urllib.parse import parse_qsl

import trio

from streamkeel.core.failure import HttpError
from streamkeel.core.prompt import EVENT_STREAM
from streamkeel.net.connection import Connection
from streamkeel.protocols.relay import names
from streamkeel.protocols.relay.frontend import RELAY
from streamkeel.routing.config import Config
from streamkeel.runtime.reply_log import Feed
from streamkeel.server.generation import Generation, Resident
from streamkeel.server.held_replies import HeldReplies, HeldReply
from streamkeel.server.kept_connections import KeptConnections

_UNGUESSABLE = re.compile(r"[0-9a-f]{32,64}")
_OFFSET = re.compile(r"[0-9]{1,12}")
_UNKNOWN = "no reply has this id; its grace may be over, or the gateway restarted"
_UNACKNOWLEDGED_SECONDS = 20  # after which a reader's link is taken for dead


class FarEnd:
    """POST begins a reply, GET reads on in it, and DELETE withdraws it.

    Each may come any number of times, in any order. The work runs in the task of the
    POST that began it, which stays when its connection is lost.
    """

    def __init__(self, generation: Generation, new_id: Callable[[], str]) -> None:
        self.connections = KeptConnections()
        self.replies = HeldReplies(generation.budget)
        self._uploads: dict[Connection, HeldReply] = {}
        self._generation = generation
        self._new_id = new_id

    def stop(self) -> None:
        """No connection is accepted any more, so no near end can come back."""
        self.connections.stop()
        self.replies.stop_holding()

    def is_replaced(self, client: Connection) -> bool:
        """Its upload is no longer awaited, so its near end has given it up."""
        return client in self._uploads and self._uploads[client].upload is None

    async def serve(self, client: Connection, config: Config, key: str | None) -> None:
        """`key` is the one by which the client was admitted."""
        reply_id = client.path.removeprefix(names.REPLIES)
        if not _UNGUESSABLE.fullmatch(reply_id):
            raise _refusal(400, "a reply's id is 32 to 64 random hexadecimal digits")
        query = dict(parse_qsl(client.query[1:]))
        offset = _offset_in(query)
        held = self.replies.find(reply_id)
        if held is None and client.method == "GET":
            raise _refusal(404, _UNKNOWN)
        if held is None:
            held = self.replies.add(reply_id, key, self._new_id(), config.settings)
        if held.key != key:
            raise _refusal(403, "this reply was begun with another key")
        if client.method == "DELETE":
            held.withdraw()
            return client.respond(200, b"{}", [names.MARK])
        try:
            if client.method == "POST":
                await self._begin(client, config, held, offset)
            else:
                await _read_on(client, held, offset, query.get("tag"))
        finally:
            self.replies.review(reply_id, config.settings)

    async def _begin(
        self, client: Connection, config: Config, held: HeldReply, offset: int
    ) -> None:
        if held.upload is not None and offset > len(held.upload):
            raise _unfinished(held.upload)
        # A recording is saved only once its connection is closed.
        if not config.settings.recording:
            self.connections.offer(client)
        self._uploads[client] = held
        try:
            await _receive(client, held, offset)
        finally:
            del self._uploads[client]
        _check_wanted(held)
        if held.upload is None:  # it was sent twice
            return await held.log.serve(_attach(client, held, 0))
        self.replies.begin(held)
        request = Resident(held.take_request, held.log)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(held.log.serve, _attach(client, held, 0))
            try:
                await self._generation.answer(RELAY, client, config, held.tag, request)
            except HttpError as error:
                held.log.respond(error.status, *RELAY.word(error))
            finally:
                if not held.log.is_whole:
                    held.log.abort()


async def _receive(client: Connection, held: HeldReply, offset: int) -> None:
    def take(piece: bytes) -> None:
        nonlocal offset
        held.receive(offset, piece)
        offset += len(piece)

    try:
        await client.read_pieces(take)
    except HttpError as error:
        if error.status == 408 and held.upload is not None:  # the link is only slow
            raise _unfinished(held.upload) from None
        if held.upload is not None:
            held.log.abort()
        raise


async def _read_on(
    client: Connection, held: HeldReply, offset: int, tag: str | None
) -> None:
    if tag not in (None, held.tag):
        raise _refusal(404, _UNKNOWN)
    _check_wanted(held)
    if held.upload is not None:
        raise _unfinished(held.upload)
    if offset > held.log.size:
        raise _refusal(416, f"the reply has only {held.log.size} bytes so far")
    await held.log.serve(_attach(client, held, offset))


def _attach(client: Connection, held: HeldReply, offset: int) -> Feed:
    grace = b"%d" % math.ceil(held.grace)
    headers = [
        (b"content-type", EVENT_STREAM),  # which no proxy holds back
        names.MARK,
        (names.TAG, held.tag.encode()),
        (names.GRACE, grace),
    ]
    client.wire.expect_acknowledgements(_UNACKNOWLEDGED_SECONDS)
    return held.log.attach(client, offset, headers)


def _check_wanted(held: HeldReply) -> None:
    if held.log.is_gone:
        raise _refusal(410, "this reply was withdrawn")


def _offset_in(query: dict[str, str]) -> int:
    digits = query.get("from", "0")
    if not _OFFSET.fullmatch(digits):
        raise _refusal(400, "`from` must be a number of bytes")
    return int(digits)


def _unfinished(upload: bytearray) -> HttpError:
    error = _refusal(409, f"only {len(upload)} bytes of the request have arrived")
    error.headers.append((names.RECEIVED, b"%d" % len(upload)))
    return error


def _refusal(status: int, problem: str) -> HttpError:
    return HttpError(status, f"streamkeel: {problem}")
