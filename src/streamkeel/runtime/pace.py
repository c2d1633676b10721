"""How the requests of one gateway share its one core."""

from collections.abc import Callable

from streamkeel.runtime.beat import FAR_END_SECONDS, Beat
from streamkeel.runtime.turnstile import Turnstile


class Pace:
    """The places where a request waits for the sake of the others.

    A full round is about 0.1 s of work. Reading on gets a small share of that, since it
    alone costs less for being put off. Attempts have twice the places of prompts, so a
    flood queues before its heads' time runs, and a failure still gets its HTTP status.
    """

    def __init__(self, open_requests: Callable[[], int]) -> None:
        self.beat = Beat(open_requests)
        self.far_beat = Beat(open_requests, FAR_END_SECONDS)
        self.prompts = Turnstile(open_requests, places=25)
        self.attempts = Turnstile(open_requests, places=50)
        self.reads = Turnstile(open_requests, places=50)


UNHURRIED = Pace(lambda: 0)
