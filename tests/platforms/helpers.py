from contextlib import contextmanager

import trio
from plays import says

from rig.processes import in_thread
from streamkeel.lab.upstream import ScriptedUpstream
from streamkeel.server import tls
from streamkeel.server.listen import accept_forever, bind


@contextmanager
def tls_upstream(authority, host):
    """Its address. Its certificate is the one that `authority` issues for `host`."""

    async def accept():
        async with trio.open_nursery() as nursery:
            await accept_forever(listener, scripted.handle, nursery)

    scripted, context = ScriptedUpstream(says("OK")), tls.server_context()
    authority.issue_cert(host).configure_cert(context)
    with tls.secured(bind("127.0.0.1:0"), context) as listener, in_thread(accept):
        yield f"https://localhost:{listener.getsockname()[1]}"
