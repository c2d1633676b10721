"""What the gateway loads on first use cannot load while it is out of descriptors."""

import errno
import sys

import pytest

from streamkeel import observe
from streamkeel.lab import contract
from streamkeel.lab.rig import config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn


def out_of_descriptors(*_):
    raise OSError(errno.EMFILE, "Too many open files")


class Unloadable:
    find_spec = staticmethod(out_of_descriptors)


@pytest.mark.parametrize("path", ["/metrics", "/events"])
async def test_the_client_is_told_to_retry(path, monkeypatch, autojump_clock):
    async with open_rig(config_for("gemini"), in_turn(Play())) as rig:
        with monkeypatch.context() as patch:
            for name in ("metrics", "events"):
                patch.delitem(sys.modules, f"streamkeel.observe.{name}", raising=False)
                patch.delattr(observe, name, raising=False)
            patch.setattr(sys, "meta_path", [Unloadable])
            seen = await rig.send(b"", {"upgrade": "websocket"}, "GET", path)
    assert seen.status == 503
    assert "retry-after" in seen.headers
    assert contract.violations(seen, model="") == []
