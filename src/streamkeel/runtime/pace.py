"""How the requests of one gateway share its one core."""

from collections.abc import Callable

from streamkeel.runtime.beat import FAR_END_SECONDS, Beat
from streamkeel.runtime.turnstile import Turnstile


class Pace:
    """The places where a request waits for the sake of the others.

    A turnstile's places are worth 0.05 to 0.2 s of work. Reading on gets the least,
    since it alone costs less for being put off. An attempt may need a TLS handshake.
    """

    def __init__(self, open_requests: Callable[[], int]) -> None:
        self.beat = Beat(open_requests)
        self.far_beat = Beat(open_requests, FAR_END_SECONDS)
        self.prompts = Turnstile(open_requests, places=200)
        self.attempts = Turnstile(open_requests, places=40)
        self.reads = Turnstile(open_requests, places=200)


UNHURRIED = Pace(lambda: 0)
