"""A recording of a relay's far end, whose reply is steps and not a client's frames."""

from collections.abc import Iterator

from msgspec import structs

from streamkeel.core.struggle import NO_STRUGGLE
from streamkeel.lab.client import Seen
from streamkeel.observe import recording as lines
from streamkeel.protocols.relay.dialect import Relayed


def at_a_near_end(far: lines.Recording, seen: Seen) -> lines.Recording:
    """What a near end on a sound link would record of the steps in `seen`.

    The contract binds what its client gets.
    """
    target = structs.replace(far.header.targets[0], dialect=Relayed.name)
    header = structs.replace(
        far.header, targets=[target], one_try=True, struggle=NO_STRUGGLE
    )
    asked = structs.replace(far.asked, added=None)
    end = lines.End(seen.end_time, "clean", seen.status)
    return lines.Recording(header, asked, list(_attempt(target, seen)), end)


def _attempt(target: lines.RecordedTarget, seen: Seen) -> Iterator[lines.TapeStep]:
    yield lines.AttemptBegan(0, f"{target.upstream}/{target.model}")
    yield lines.Head(seen.head_time, seen.status, list(seen.headers.items()))
    for time, data in seen.chunks:
        yield lines.BytesReceived(time, base64=data)
    yield lines.BodyEnded(seen.end_time, seen.complete)
