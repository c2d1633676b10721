"""An upstream's events, for a client that speaks another protocol."""

from msgspec import structs

from streamkeel.core.events import (
    Aside,
    Detail,
    Event,
    Finished,
    Opening,
    Sealed,
    Started,
    Stop,
    WholeCall,
)


def portable(events: list[Event]) -> list[Event]:
    """Without `extras`, which a writer would take for its own protocol's.

    What a decoder wants such a client to have, it says in the other events.
    """
    kept: list[Event] = []
    for event in events:
        if isinstance(event, Started | Aside | Detail | Sealed):
            continue
        if isinstance(event, Opening | WholeCall | Finished) and event.extras:
            event = structs.replace(event, extras={})
        if isinstance(event, Finished) and event.stop is Stop.OTHER:
            event = structs.replace(event, stop=Stop.LIMIT)  # it may not be whole
        kept.append(event)
    return kept
