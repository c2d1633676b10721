"""When a busy gateway's event loop rests."""

import pytest

from streamkeel.daemon import rounds
from streamkeel.daemon.rounds import BUSY_REQUESTS, ROUND_SECONDS, Rounds


class Clock:
    now = 100.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def rest(monkeypatch, *, requests=BUSY_REQUESTS, after=0.0, timeout=10):
    """How long it rests when it has nothing to do, `after` it last had nothing."""
    clock = Clock()
    monkeypatch.setattr(rounds, "time", clock)
    loop = Rounds(lambda: requests)
    loop.before_io_wait(10)
    clock.now += after
    began = clock.now
    loop.before_io_wait(timeout)
    return clock.now - began


def test_it_rests_for_what_is_left_of_the_round(monkeypatch):
    assert rest(monkeypatch, after=0.001) == pytest.approx(ROUND_SECONDS - 0.001)


def test_it_rests_no_longer_than_until_the_next_deadline(monkeypatch):
    assert rest(monkeypatch, timeout=0.002) == pytest.approx(0.002)


@pytest.mark.parametrize(
    "case",
    [{"requests": BUSY_REQUESTS - 1}, {"timeout": 0}, {"after": ROUND_SECONDS * 2}],
)
def test_it_does_not_rest_with_few_requests_or_work_or_after_a_lull(monkeypatch, case):
    assert rest(monkeypatch, **case) == 0
