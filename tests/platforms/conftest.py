import pytest
from plays import says

from rig import wine
from rig.processes import upstream


@pytest.fixture
def up():
    with upstream(says("Hello.")) as scripted:
        yield scripted


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    with wine.booted(tmp_path_factory.mktemp("wine")) as folder:
        yield folder


@pytest.fixture
def windows(prefix, tmp_path):
    """Its working folder has a name that many a script trips over."""
    folder = tmp_path / "Zoë & 中 (x86)"
    folder.mkdir()
    return wine.Windows(prefix, folder)
