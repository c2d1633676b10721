"""Each case is recorded through the gateway, and replayed from its file."""

import errno
import gzip
import json
import os
import socket
import threading
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from observe.scenes import ANSWER, BUSY, GATEWAY_KEY, answer, two_upstreams
from plays import DIALECTS

from streamkeel.config import settings
from streamkeel.lab import recording_replay
from streamkeel.lab.client import exchange, question, request_bytes
from streamkeel.lab.frames import Call, error_frame, frames
from streamkeel.lab.rig import KEY, at_once, config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn, json_play
from streamkeel.net.masking import Masks
from streamkeel.observe import folder, recorder
from streamkeel.observe.recording import BytesReceived, parse
from streamkeel.providers.google_login import GoogleLogin, Grant
from streamkeel.routing.config import Config

CUT = answer("reset", after=20)


class Studio:
    def __init__(self, directory, capsys):
        self.directory = directory
        self._capsys = capsys

    def settings(self, more=""):
        return f"[recording]\ndirectory = '{self.directory}'\n{more}\n"

    @property
    def files(self):
        return sorted(self.directory.glob("*"))

    def record(self, config, script, act=lambda rig: rig.send(question())):
        async def run():
            async with open_rig(config, script) as rig:
                result = await act(rig)
            assert rig.gateway.generation.recorder.held_bytes == 0
            return result

        return at_once(run)

    def replays(self, outcome, cause=None, *, real_time=False):
        [path] = self.files
        end = parse(path.read_bytes()).end
        assert (end.outcome, end.cause) == (outcome, cause)
        status = recording_replay.main(path, real_time=real_time)
        output = self._capsys.readouterr().out
        assert status == 0, output
        assert "the same as recorded" in output, output
        return output

    def holds(self, secret):
        [path] = self.files
        reads = b"".join(
            step.data
            for step in parse(path.read_bytes()).steps
            if isinstance(step, BytesReceived)
        )
        return secret.encode() in path.read_bytes() + reads


@pytest.fixture
def studio(tmp_path, capsys):
    return Studio(tmp_path / "recordings", capsys)


def hanging_error(request):
    return Play([b'{"error": {"message": "Halfway."}}'], "stall", status=413)


def byte_by_byte(request):
    body = b"".join(frames(request.dialect, ["Grüße ", "aus Köln"]))
    return Play([step for n in range(len(body)) for step in (0.001, body[n : n + 1])])


def long_silence(request):
    *first, last = frames(request.dialect, ["Let me think.", Call("run", {})])
    return Play([0.1, *first[:-1], 241.0, first[-1], last])


def error_in_stream(request):
    return Play([0.5, error_frame(request.dialect)])


def reworded(request):
    return Play(
        frames(request.dialect, ["Something else entirely, in other words. " * 20])
    )


def gzipped(request, last=None):
    *first, end = map(gzip.compress, frames(request.dialect, ["Grüße ", "aus Köln"]))
    steps = [*first, 0.5, end] if last is None else [first[0], 0.5, last]
    return Play(steps, headers={"content-encoding": "gzip"})


def cut_gzip(request):
    return gzipped(request, last=gzip.compress(b"data")[:11])


def corrupt_gzip(request):
    return gzipped(request, last=b"no gzip")


BROTLI = Play([b"\x0b\x02\x80"], headers={"content-encoding": "br"})
CASES = {
    "gzip": ([gzipped], "", "clean", None),
    "cut gzip": ([cut_gzip, gzipped], "", "recovered", "reset"),
    "corrupt gzip": ([corrupt_gzip, gzipped], "", "recovered", "malformed"),
    "unknown encoding": ([BROTLI], "", "refused", "lasting_error"),
    "clean": ([byte_by_byte], "", "clean", None),
    "long silence": ([long_silence], "", "clean", None),
    "resumes": ([CUT, answer("clean", after=15), answer()], "", "recovered", "eof"),
    "restart": ([CUT, reworded], "", "recovered", "reset"),
    "outage": ([CUT, BUSY], "", "cut", "busy"),
    "no recovery": (
        [CUT],
        "[recovery]\nattempts = 0\nstop_reason = 'end_turn'",
        "cut",
        "reset",
    ),
    "error frame": ([error_in_stream, answer()], "", "recovered", "busy"),
    "retry-after": (
        [json_play(429, {}, {"retry-after": "7"}), answer()],
        "",
        "recovered",
        "rate_limit",
    ),
    "bad key": ([json_play(401, {})], "", "refused", "auth"),
    "hanging error": ([hanging_error], "", "refused", "too_large"),
    "no head": (
        [Play(ending="reset", status=None), answer()],
        "",
        "recovered",
        "reset",
    ),
    "stall": ([answer("stall", after=20), answer()], "", "recovered", "stall"),
    "stall before the head": (
        [Play(ending="stall", status=None)],
        "[timeouts]\nidle = 40",
        "cut",
        "stall",
    ),
    "deadline": ([answer()], "[timeouts]\ntotal = 5", "cut", "deadline"),
}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("case", CASES)
def test_a_recording_replays_to_the_same_events(studio, case, dialect, stream):
    plays, more, outcome, cause = CASES[case]
    config = config_for(dialect, studio.settings(f"keep = 'all'\n{more}"))
    studio.record(
        config, in_turn(*plays), lambda rig: rig.send(question(stream=stream))
    )
    output = studio.replays(
        "refused" if outcome == "cut" and not stream else outcome, cause
    )
    assert "contract: kept" in output


def test_failover_and_the_order_that_a_cooldown_made(studio):
    async def twice(rig):
        await rig.send(question())
        rig.upstream.script = in_turn(BUSY, BUSY, answer())
        await rig.send(question())

    studio.record(two_upstreams(studio.settings()), in_turn(CUT, BUSY, answer()), twice)
    paths = sorted(
        studio.files,
        key=lambda path: parse(path.read_bytes()).header.targets[0].upstream,
    )
    assert [parse(path.read_bytes()).header.targets[0].upstream for path in paths] == [
        "first",
        "second",
    ]
    assert [recording_replay.main(path, real_time=False) for path in paths] == [0, 0]


def test_an_unreachable_upstream_and_the_single_try_after_it(studio, monkeypatch):
    async def refuse(*_):
        raise ConnectionRefusedError(errno.ECONNREFUSED, "refused")

    async def twice(rig):
        return [await rig.send(question()) for _ in range(2)]

    monkeypatch.setattr("streamkeel.lab.rig.Rig._dial", refuse)
    studio.record(config_for("openai", studio.settings()), answer(), twice)
    assert sorted(parse(path.read_bytes()).header.one_try for path in studio.files) == [
        False,
        True,
    ]
    assert [recording_replay.main(path, real_time=False) for path in studio.files] == [
        0,
        0,
    ]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("when", [0.1, 5.1, 7])
def test_a_reply_cut_by_shutdown_is_saved(studio, stream, when):
    async def act(rig):
        async def serve_briefly():
            with trio.move_on_after(when):
                await rig.gateway.handle(far)

        near, far = socket.socketpair()
        rig.nursery.start_soon(serve_briefly)
        return await exchange(near, request_bytes(question(stream=stream)))

    seen = studio.record(
        config_for("gemini", studio.settings()), in_turn(CUT, answer()), act
    )
    studio.replays("cut" if seen.status == 200 else "refused", "shutdown")


@pytest.mark.parametrize("when", [0.1, 3.1])
def test_a_client_that_left(studio, when):
    async def act(rig):
        with trio.move_on_after(when):
            await rig.send(question())

    studio.record(config_for("anthropic", studio.settings()), answer(), act)
    studio.replays("client_left", "client_left")


@pytest.mark.parametrize("model", ["gemini-3.8-flash", "claude-opus-5-6"])
def test_vertex_replays_with_no_credentials(studio, monkeypatch, model):
    token = "ya29.scripted-access-token"

    async def access(_):
        return Grant(token, [(b"authorization", f"Bearer {token}".encode())], "project")

    text = f"""
        routes = [{{ match = "*", targets = ["v/{model}"] }}]
        [upstreams.v]
        kind = "vertex"
        base_url = "http://localhost"
        credentials_file = "none.json"
        {studio.settings()}
    """
    config = Config(settings.parse(text), {})
    with monkeypatch.context() as patch:
        patch.setattr(GoogleLogin, "access", access)
        studio.record(
            config,
            in_turn(CUT, json_play(500, {"error": {"message": token}}), answer()),
        )
    assert not studio.holds(token)
    studio.replays("recovered", "upstream_error")


def test_on_the_real_clock_both_ways(studio):
    async def run():
        script = in_turn(answer("reset", after=20, pace=0.002), answer(pace=0.002))
        async with open_rig(config_for("openai", studio.settings()), script) as rig:
            await rig.send(question())

    trio.run(run)
    studio.replays("recovered", "reset")
    studio.replays("recovered", "reset", real_time=True)


# Keys


@pytest.mark.parametrize("status", [200, 400])
def test_no_key_is_saved_though_the_upstream_echoes_it_in_pieces(studio, status):
    def echo(request):
        key = request.headers.get("x-goog-api-key") or request.headers["x-api-key"]
        error = json.dumps({"error": {"code": 400, "message": f"bad: {key}"}})
        body = (f"data: {error}\n\n" if status == 200 else error).encode()
        steps = [
            step for n in range(0, len(body), 7) for step in (0.01, body[n : n + 7])
        ]
        return Play(
            steps,
            status=status,
            headers={"x-echo": KEY, "set-cookie": "upstream-cookie"},
        )

    own = "sk-ant-the-clients-own-key"
    headers = {"x-streamkeel-key": GATEWAY_KEY, "authorization": f"Bearer {own}"}
    body = question(system=f"env says {KEY} {GATEWAY_KEY} {own}", metadata={KEY: 1})
    config = two_upstreams(studio.settings(), top='client_key_env = "GATEWAY_KEY"')
    studio.record(config, echo, lambda rig: rig.send(body, headers))
    assert studio.holds("env says")
    assert studio.holds("bad: ")
    assert not any(map(studio.holds, (KEY, GATEWAY_KEY, own, "upstream-cookie")))
    studio.replays("refused", "bad_request")


def test_the_clients_own_credentials_are_not_saved_when_they_are_passed_on(studio):
    text = "[upstreams.a]\nkind='anthropic'\nbase_url='http://localhost'\npass_client_credentials=true\n"
    headers = {
        "authorization": "Bearer oauth-tok==",
        "cookie": "a=first-cookie; b=second-cookie",
    }
    studio.record(
        Config(settings.parse(text + studio.settings()), {}),
        lambda request: json_play(
            400, {"error": {"message": f"saw {request.headers}"}}
        ),
        lambda rig: rig.send(question(), headers),
    )
    assert studio.holds("saw {")
    assert not any(map(studio.holds, ("oauth-tok", "first-cookie", "second-cookie")))
    studio.replays("refused", "bad_request")


def test_no_key_is_saved_from_a_compressed_error(studio):
    error = gzip.compress(json.dumps({"error": {"message": f"bad: {KEY}"}}).encode())
    play = Play([error], status=400, headers={"content-encoding": "gzip"})
    studio.record(config_for("anthropic", studio.settings()), in_turn(play))
    assert studio.holds("bad: ")
    assert not studio.holds(KEY)
    studio.replays("refused", "bad_request")


def test_a_stand_in_key_does_not_garble_the_recording(studio):
    config = config_for("gemini", studio.settings("[recovery]\nattempts = 0"))
    studio.record(
        config, CUT, lambda rig: rig.send(question(), {"x-api-key": "streamkeel"})
    )
    studio.replays("cut", "reset")


@given(st.lists(st.integers(0, 120)))
def test_a_key_is_masked_however_it_is_spelled_and_split(cuts):
    key = "sk/secret+value="
    escaped = key.replace("/", "\\/").replace("=", "\\u003d")
    body = f"a {key}{key} b {escaped} c {quote(key, safe='')} d {key[:10]}".encode()
    edges = [0, *sorted(cuts), len(body) + 120]
    reads = [body[start:end] for start, end in pairwise(edges)]
    masks = Masks([key])
    masked, mask = masks.reads(reads), masks.of[key]
    assert len(masked) == len(reads)
    assert b"".join(masked).decode() == f"a {mask}{mask} b {mask} c {mask} d **********"


# The disk and memory


def test_by_default_only_trouble_is_kept_and_it_is_private(studio):
    async def act(rig):
        return [await rig.send(question()) for _ in range(2)]

    _, second = studio.record(
        config_for("gemini", studio.settings()), in_turn(answer(), CUT, answer()), act
    )
    [path] = studio.files
    assert path.name.endswith(
        f"Z-recovered-{second.headers['x-streamkeel-request-id']}.jsonl"
    )
    assert (path.stat().st_mode & 0o777, studio.directory.stat().st_mode & 0o777) == (
        0o600,
        0o700,
    )


def test_the_oldest_recordings_make_room_and_other_files_stay(studio):
    async def act(rig):
        for n in range(6):
            rig.gateway.new_id = lambda n=n: f"id{n}"
            await rig.send(question(system="x" * 300_000))

    studio.directory.mkdir()
    (studio.directory / "notes.jsonl").write_bytes(bytes(2**20))
    (studio.directory / folder.file_name(0, "cut", "from-an-earlier-run")).write_bytes(
        bytes(500_000)
    )
    studio.record(
        config_for("gemini", studio.settings("max_mb = 1")),
        in_turn(json_play(400, {})),
        act,
    )
    assert [path.stem.rpartition("-")[2] for path in studio.files] == [
        "id3",
        "id4",
        "id5",
        "notes",
    ]


def test_a_recording_larger_than_the_folder_deletes_nothing(studio, caplog):
    async def act(rig):
        await rig.send(question())
        await rig.send(question(system="x" * 2**20))

    studio.record(
        config_for("gemini", studio.settings("max_mb = 1")),
        in_turn(json_play(400, {})),
        act,
    )
    studio.replays("refused", "bad_request")
    assert "larger than recording.max_mb" in caplog.text


@pytest.mark.parametrize("limit", ["TAPE_BYTES", "MEMORY_BYTES"])
def test_beyond_a_memory_limit_the_beginning_is_kept(studio, monkeypatch, limit):
    monkeypatch.setattr(recorder, limit, 8000)
    seen = studio.record(
        config_for("gemini", studio.settings()), in_turn(CUT, answer())
    )
    assert seen.text == ANSWER
    output = studio.replays("recovered", "reset")
    assert "size limit" in output
    assert "wörd3" in output
    assert not studio.holds("wörd39")


def test_a_full_disk_harms_no_reply_and_is_reported_once(studio, monkeypatch, caplog):
    def replace(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async def act(rig):
        return [(await rig.send(question())).text for _ in range(3)]

    monkeypatch.setattr(Path, "replace", replace)
    answers = studio.record(
        config_for("gemini", studio.settings("keep = 'all'")), answer(), act
    )
    assert answers == [ANSWER] * 3
    assert studio.files == []
    assert caplog.text.count("No space left on device") == 1


def test_a_stuck_disk_holds_up_no_reply_and_little_memory(studio, monkeypatch, caplog):
    released, write = threading.Event(), folder._write

    async def act(rig):
        try:
            replies = [await rig.send(question(system="x" * 100_000)) for _ in range(8)]
            await trio.sleep(1)
            assert rig.gateway.generation.recorder.held_bytes <= recorder.MEMORY_BYTES
            return replies
        finally:
            released.set()

    monkeypatch.setattr(recorder, "MEMORY_BYTES", 500_000)
    monkeypatch.setattr(
        folder, "_write", lambda *given: released.wait() and write(*given)
    )
    replies = studio.record(
        config_for("gemini", studio.settings("keep = 'all'")), answer(), act
    )
    assert all(seen.text == ANSWER and seen.closed for seen in replies)
    assert 0 < len(studio.files) < 8
    assert "waiting for the disk" in caplog.text


@pytest.mark.parametrize("dialect", ["responses", "openai"])
def test_a_recording_replays_in_the_api_that_it_was_made_in(studio, dialect):
    more = studio.settings("keep = 'all'")
    if dialect == "openai":  # as before this model went through Responses
        more += "[[models]]\nmatch = '*'\nresponses_api = false"
    url = "http://api.openai.com/v1"
    studio.record(config_for("openai", more, model="gpt-5.5", url=url), answer())
    [path] = studio.files
    path.write_bytes(path.read_bytes().replace(b',"responses_api":false', b""))
    assert parse(path.read_bytes()).header.targets[0].dialect == dialect
    studio.replays("clean")
