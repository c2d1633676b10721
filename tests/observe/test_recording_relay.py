"""Recordings of replies that outlive their connections: a relay's, and a job's."""

import json
import re

import pytest
from dialects.test_responses_background import IN_TEXT, ON, Jobs
from observe.scenes import BUSY, answer
from observe.test_recording import CUT, Studio, long_silence
from plays import error, says
from relay.pair import FAR_KEY, OUTAGE, in_order, open_pair

from streamkeel.lab import recording_replay
from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.faults import Fault
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.rig import KEY, at_once, config_for
from streamkeel.lab.upstream import in_turn
from streamkeel.net.upstreams import Upstreams
from streamkeel.observe.recording import parse

ALL = "keep = 'all'"
SLOW = says(*[f"Word {n} of {{the}} answer. " for n in range(12)], every=1)
each_protocol = pytest.mark.parametrize("protocol", CALLERS)


class Ends:
    """A studio at each end of a relay."""

    def __init__(self, folder, capsys, monkeypatch):
        self.near = Studio(folder / "near", capsys)
        self.far = Studio(folder / "far", capsys)
        self._monkeypatch = monkeypatch

    def record(self, protocol, *plays, stream=True, meanwhile=None, **options):
        asked = CALLERS[protocol].ask(Question(tools={"run": {}}, stream=stream))
        headers = options.pop("headers", {})
        near = self.near.settings(f"{ALL}\n{options.pop('near', '')}")
        far, dialect = self.far.settings(ALL), options.pop("dialect", protocol)

        async def run():
            async with open_pair(
                dialect, *plays, far=far, near=near, **options
            ) as pair:
                if meanwhile:
                    meanwhile(pair)
                await pair.send(asked.body, headers, path=asked.path)
            return pair

        pair = at_once(run)
        self._monkeypatch.delattr(Upstreams, "_open")  # a replay never dials
        return pair


@pytest.fixture
def ends(tmp_path, capsys, monkeypatch):
    return Ends(tmp_path, capsys, monkeypatch)


@each_protocol
@pytest.mark.parametrize(
    ("plays", "stream", "near", "far"),
    [
        ([long_silence], True, ["clean"], ["clean"]),
        ([CUT, answer()], True, ["clean"], ["recovered", "reset"]),
        ([CUT, answer()], False, ["clean"], ["recovered", "reset"]),
        ([CUT, BUSY], True, ["cut", "busy"], ["cut", "busy"]),
        ([error(401)], False, ["refused", "auth"], ["refused", "auth"]),
    ],
    ids=["silence", "resumed", "unstreamed", "outage", "refused"],
)
def test_both_ends_replay(ends, protocol, plays, stream, near, far):
    mishaps = in_order(Mishap(bytes_down=500))
    pair = ends.record(protocol, *plays, stream=stream, mishaps=mishaps)
    [reply_id] = re.findall(r"/replies/(\w+)", pair.link.uploads[0].decode())
    for studio, ending in ((ends.near, near), (ends.far, far)):
        assert studio.replays(*ending).endswith("contract: kept\n")
        assert not any(map(studio.holds, (KEY, FAR_KEY, reply_id)))
        assert parse(studio.files[0].read_bytes()).header.version == 2


@each_protocol
def test_heartbeats_keep_the_near_end_waiting_in_a_replay_too(ends, protocol):
    ends.record(protocol, long_silence, dialect="gemini", near="[timeouts]\nidle = 20")
    ends.near.replays("clean")
    ends.far.replays("clean")


@each_protocol
def test_a_forgotten_reply_and_its_resume_replay(ends, protocol, capsys):
    ends.record(protocol, SLOW, meanwhile=lambda p: p.at(7.5, p.restart_far, 2))
    ends.near.replays("recovered", "reset")
    added = []
    for file in ends.far.files:
        assert recording_replay.main(file, real_time=False) == 0, capsys.readouterr()
        added.append(parse(file.read_bytes()).asked.added)
    assert [] in added
    assert max(added, key=len)[0].text.startswith("Word 0 of")


@pytest.mark.parametrize("kind", ["cut", "silence"])
def test_a_link_that_stays_down_replays(ends, kind):
    later = iter([Mishap(seconds=5.5)])
    down = Mishap(kind, bytes_up=OUTAGE.bytes_up)
    ends.record("anthropic", SLOW, mishaps=lambda: next(later, down))
    ends.near.replays("cut", {"cut": "reset", "silence": "stall"}[kind])


@each_protocol
def test_both_ends_show_the_reply_and_notice_a_changed_one(ends, protocol, capsys):
    ends.record(protocol, says("Keel", "son {}", every=1))
    assert 'text     "Keel"' in ends.far.replays("clean")
    assert "Keel" in ends.near.replays("clean")
    for [file] in (ends.near.files, ends.far.files):
        steps = [json.loads(line) for line in file.read_bytes().splitlines()]
        for step in steps:
            if step["type"] == "received":
                step["text"] = step["text"].replace("son {}", "son { }")
        file.write_text("\n".join(map(json.dumps, steps)))
        assert recording_replay.main(file, real_time=False) == 1
        assert "DIFFERENT, event" in capsys.readouterr().out


def test_an_id_that_a_proxy_copied_into_a_header_is_masked(ends, monkeypatch):
    reply_id = "5a" * 16
    monkeypatch.setattr("secrets.token_hex", lambda size: "5a" * size)
    copied = {"x-original-uri": f"/relay/1/replies/{reply_id}"}
    ends.record("anthropic", answer(), headers=copied)
    assert ends.far.holds("x-original-uri") and not ends.far.holds(reply_id)


@each_protocol
@pytest.mark.parametrize(
    ("breaks", "fault", "ending"),
    [
        ([IN_TEXT, 200], Fault.RESET, ["clean"]),
        ([IN_TEXT], Fault.STALL, ["clean"]),
        ([IN_TEXT, error(404)], Fault.RESET, ["recovered", "reset"]),
    ],
    ids=["cut", "silent", "forgotten"],
)
def test_a_background_job_replays(ends, protocol, breaks, fault, ending):
    studio = ends.near
    config = config_for("responses", f"{ON}\n{studio.settings(ALL)}")
    path, headers, body = CALLERS[protocol].ask(Question(tools={"read": {}}))
    jobs = Jobs(list(breaks), fault)
    studio.record(config, jobs, lambda rig: rig.send(body, headers, path=path))
    assert jobs.breaks == []
    studio.replays(*ending)
    assert not studio.holds(KEY)


@pytest.mark.parametrize("query", ["?alt=sse", ""])
def test_geminis_ending_in_pieces_replays(ends, query):
    studio = ends.near
    path, _, body = CALLERS["gemini"].ask(Question())
    path, headers = path.replace("?alt=sse", query), {"user-agent": "GeminiCLI/0.72.0"}
    config = config_for("gemini", studio.settings(ALL))
    script = in_turn(CUT, BUSY)
    seen = studio.record(config, script, lambda r: r.send(body, headers, path=path))
    times = {time for time, _ in seen.chunks[-3:]}
    assert len(times) == 3 or not query
    assert "at capacity" in studio.replays("cut", "busy").partition("client:")[2]


def test_keepalives_in_geminis_array_are_no_events(ends):
    studio = ends.near
    path, _, body = CALLERS["gemini"].ask(Question())
    config = config_for("gemini", studio.settings(ALL))
    path = path.removesuffix("?alt=sse")
    studio.record(config, long_silence, lambda rig: rig.send(body, path=path))
    [file] = studio.files
    faster, count = re.subn(r'"keepalive":[\d.]+', '"keepalive":2', file.read_text())
    assert count == 1
    file.write_text(faster)
    studio.replays("clean")
