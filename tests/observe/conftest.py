import socket

import pytest
from observe.browser import open_tab


@pytest.fixture
def socket_pair():
    near, far = socket.socketpair()
    with near, far:
        yield near, far


@pytest.fixture
async def tab(tmp_path, monkeypatch):
    """Its snapshots come ten times a second, so that no test waits for them."""
    monkeypatch.setattr("streamkeel.observe.events.INTERVAL", 0.1)
    monkeypatch.setattr("streamkeel.observe.snapshot.FRESH_SECONDS", 0)
    async with open_tab(tmp_path) as tab:
        yield tab
        assert tab.problems == []
