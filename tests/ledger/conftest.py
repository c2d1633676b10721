import json
import signal

import pytest

from streamkeel.cli import usage as command


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "ledger.db"


@pytest.fixture
def usage(path, capsys, monkeypatch):
    """Runs `streamkeel usage` on the ledger, and gives what it printed."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        assert command.main(["--file", str(path), *arguments]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run
