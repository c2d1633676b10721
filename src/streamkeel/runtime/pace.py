"""How the requests of one gateway share its one core."""

from collections.abc import Callable

from streamkeel.runtime.beat import FAR_END_SECONDS, Beat
from streamkeel.runtime.turnstile import Turnstile


class Pace:
    """The places where a request waits for the sake of the others.

    An attempt may need a TLS handshake, and then costs as much as twenty reads. So
    reading on gets a small share of a round: it alone costs less for being put off.
    """

    def __init__(self, open_requests: Callable[[], int]) -> None:
        self.beat = Beat(open_requests)
        self.far_beat = Beat(open_requests, FAR_END_SECONDS)
        # Wide, so that a flood waits further on, where its heads go out on time.
        self.prompts = Turnstile(open_requests, places=200)
        self.attempts = Turnstile(open_requests, places=16)
        self.urgent_attempts = Turnstile(open_requests, places=16)
        self.reads = Turnstile(open_requests, places=32)


UNHURRIED = Pace(lambda: 0)
