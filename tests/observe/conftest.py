import socket

import pytest


@pytest.fixture
def socket_pair():
    near, far = socket.socketpair()
    with near, far:
        yield near, far
