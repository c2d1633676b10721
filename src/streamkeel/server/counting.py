"""`count_tokens`: the upstream's own count, where it gives one."""

import trio

from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.failure import Cause, Failure
from streamkeel.core.key_walk import KeyWalk
from streamkeel.core.prompt import Prompt
from streamkeel.core.target import Target
from streamkeel.net.upstreams import Upstreams

COUNT_SECONDS = 15
ESTIMATED = (b"x-streamkeel-estimated", b"true")


async def count_tokens(
    prompt: Prompt, target: Target, upstreams: Upstreams
) -> int | None:
    """None if it cannot count now. Raises what the client should know of."""
    keys = KeyWalk(conversation=None)  # a count has no cache to keep
    while True:
        target = keys.with_key(target, trio.current_time())
        try:
            return await _count(prompt, target, upstreams)
        except Failure as failure:
            keys.failed(target, failure, [], trio.current_time())
            if not (failure.outlook and failure.outlook.has_other):
                raise


async def _count(prompt: Prompt, target: Target, upstreams: Upstreams) -> int | None:
    ask = Ask(prompt, target, [], 0)
    ask.messages = ask.history()
    try:
        if outbound := target.dialect.encode_count(ask):
            with trio.move_on_after(COUNT_SECONDS):
                return target.dialect.read_count(
                    await _fetch(target, outbound, upstreams)
                )
    except Failure as failure:
        # Many servers have no such path, and on an error a client may pay for a count.
        is_clients_own = ask.is_native and target.dialect.passes_through
        is_clients_fault = is_clients_own and failure.cause is Cause.BAD_REQUEST
        if is_clients_fault or failure.cause is Cause.AUTH:
            failure.upstream = target.provider.name
            raise
    return None


async def _fetch(target: Target, outbound: Outbound, upstreams: Upstreams) -> bytes:
    access = await target.provider.lend(outbound.path)
    # The settings' body is for a reply, and a count would reject its fields.
    response = await upstreams.send(access._replace(body=None), outbound)
    target.provider.heard(response.status)
    try:
        body = await response.read()
    finally:
        await response.aclose()
    if response.status != 200:
        raise response.failure(body, target.dialect.judge)
    if ESTIMATED in response.headers:  # by a far end; ours is as good, and says so
        return b""
    return body
