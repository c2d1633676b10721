import logging
import subprocess
import sys

import pytest
import trio
from observe.scenes import BUSY, GATEWAY_KEY, answer, locked, two_upstreams
from prometheus_client.parser import text_string_to_metric_families

from streamkeel.lab.client import exchange, question, request_bytes
from streamkeel.lab.frames import frames
from streamkeel.lab.rig import config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn, json_play


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "streamkeel")
    return caplog


async def scrape(rig):
    seen = await rig.send(b"", method="GET", path="/metrics")
    assert seen.headers["content-type"].startswith("text/plain; version=0.0.4")
    families = text_string_to_metric_families(seen.body.decode())
    return {
        (
            sample.name.removeprefix("streamkeel_"),
            *(value for _, value in sorted(sample.labels.items())),
        ): sample.value
        for family in families
        for sample in family.samples
    }


async def test_a_recovery_shows_in_the_one_log_line(autojump_clock, log):
    async with open_rig(
        config_for("gemini"), in_turn(answer("reset", after=20), answer())
    ) as rig:
        seen = await rig.send(question())
    [record] = log.records
    seconds, output = (
        rig.trace.ended - rig.trace.started,
        seen.message["usage"]["output_tokens"],
    )
    assert record.getMessage() == (
        f"request {seen.headers['x-streamkeel-request-id']}"
        " outcome=recovered cause=reset attempts=2"
        f" restarted=no status=200 seconds={seconds:.3f}"
        " input_tokens=100 cache_read_tokens=0"
        f" cache_write_tokens=0 output_tokens={output}"
        " reattaches=0 target=up/gemini-3.8-flash model=claude-test"
    )
    wanted = {"outcome": "recovered", "attempts": 2, "restarted": False}
    assert record.fields.items() >= wanted.items()


async def test_a_restart_is_logged(autojump_clock, log):
    reworded = Play(
        frames("gemini", ["Something else entirely, in other words. " * 20])
    )
    async with open_rig(
        config_for("gemini"), in_turn(answer("reset", after=20), reworded)
    ) as rig:
        await rig.send(question())
    assert " restarted=yes " in log.text


async def test_a_model_name_can_forge_neither_a_line_nor_a_field(autojump_clock, log):
    model = "claude-x outcome=cut\nrequest 1 outcome=cut\r\x1b[2J\u2028%s"
    async with open_rig(two_upstreams(), in_turn(json_play(401, {}), answer())) as rig:
        await rig.send(question(model=model))
    [line] = log.messages
    assert line.isascii()
    assert line.isprintable()
    assert line.count("outcome=") == 1
    assert rig.trace.target == f"second/{model}"
    assert log.records[0].fields["model"] == model


async def test_an_upstreams_words_stay_out_of_the_log(autojump_clock, log):
    rejection = json_play(400, {"error": {"message": "you wrote: my diary"}})
    async with open_rig(config_for("gemini"), in_turn(rejection)) as rig:
        seen = await rig.send(question())
    assert "my diary" in seen.json["error"]["message"]
    assert "diary" not in repr(vars(log.records[0]))
    assert "outcome=refused cause=bad_request" in log.text
    assert " input_tokens=0 " in log.text


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"{", {"x-api-key": GATEWAY_KEY}, 400, "invalid_request"),
        (question(model="other"), {"x-api-key": GATEWAY_KEY}, 404, "no_route"),
        (question(), {"x-api-key": "wrong"}, 401, "client_key"),
        (
            question(),
            {"x-api-key": GATEWAY_KEY, "origin": "http://site.example"},
            403,
            "foreign_origin",
        ),
    ],
)
async def test_our_own_refusals_name_their_cause(
    autojump_clock, log, body, headers, status, cause
):
    async with open_rig(locked(), answer()) as rig:
        assert (await rig.send(body, headers)).status == status
    [line] = log.messages
    wanted = f"outcome=refused cause={cause} attempts=0 restarted=no status={status}"
    assert wanted in line


async def test_a_base_url_that_ends_in_v1_gets_a_status_whose_text_is_shown(
    autojump_clock,
):
    async with open_rig(two_upstreams(), answer()) as rig:
        seen = await rig.send(question(), path="/v1/v1/messages")
        assert (await rig.send(question(), path="/v2/messages")).status == 404
    assert seen.status == 400
    assert "must not end in /v1" in seen.json["error"]["message"]


async def test_a_client_that_leaves_halfway_through_its_request(autojump_clock, log):
    async with open_rig(two_upstreams(), answer()) as rig:
        with trio.move_on_after(1):
            await exchange(rig.connect(), request_bytes(question())[:-5])
    assert "outcome=client_left cause=client_left attempts=0" in log.text
    assert not rig.gateway.monitor.live


async def test_shutdown_before_the_request_is_whole_is_a_retryable_refusal(
    autojump_clock, log, socket_pair
):
    async def serve_briefly(gateway):
        with trio.move_on_after(1):
            await gateway.handle(socket_pair[0])

    async with open_rig(two_upstreams(), answer()) as rig:
        rig.nursery.start_soon(serve_briefly, rig.gateway)
        seen = await exchange(socket_pair[1], request_bytes(question())[:-5])
    assert (seen.status, seen.headers["retry-after"]) == (503, "1")
    wanted = "outcome=refused cause=shutdown attempts=0 restarted=no status=503"
    assert wanted in log.text


async def test_metrics_count_what_happened(autojump_clock, log):
    async with (
        open_rig(two_upstreams(), in_turn(BUSY, BUSY, answer())) as rig,
        trio.open_nursery() as clients,
    ):
        first = await rig.send(question())
        second = await rig.send(question(stream=False))
        clients.start_soon(rig.send, question())
        await trio.sleep(1)
        metrics = await scrape(rig)
    expected = {
        ("requests_total", "recovered", "second"): 1,
        ("requests_total", "clean", "second"): 1,
        ("requests_total", "cut", "first"): 0,
        ("request_causes_total", "busy"): 1,
        ("failed_attempts_total", "busy"): 2,
        ("request_attempts_sum",): 4,
        ("request_attempts_bucket", "2.0"): 1,
        ("request_attempts_bucket", "3.0"): 2,
        ("first_token_seconds_count",): 2,
        ("request_seconds_bucket", "10.0"): 0,
        ("request_seconds_bucket", "+Inf"): 2,
        ("tokens_total", "input", "second"): 200,
        ("tokens_total", "output", "second"): sum(
            s.message["usage"]["output_tokens"] for s in (first, second)
        ),
        ("open_requests",): 1,
        ("cooling_targets", "first"): 1,
        ("cooling_targets", "second"): 0,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert metrics["buffered_bytes",] > 0


async def test_clients_cannot_add_a_series(autojump_clock, log):
    async with open_rig(two_upstreams(), in_turn(json_play(404, {}))) as rig:
        before = await scrape(rig)
        for n in range(10):
            await rig.send(question(model=f"claude-{n}/x"))
            await rig.send(question(model=f"unrouted-{n}"))
        after = await scrape(rig)
    assert after.keys() == before.keys()
    assert after["buffered_bytes",] == 0
    assert after["request_causes_total", "no_route"] == 10
    assert after["request_causes_total", "unknown_model"] == 10


def test_an_idle_gateway_has_loaded_none_of_the_large_parts():
    code = "import sys, streamkeel.server.gateway; print(*sys.modules)"
    loaded = set(
        subprocess.check_output([sys.executable, "-c", code], env={}, text=True).split()
    )
    assert "streamkeel.observe.monitor" in loaded
    assert not loaded & {
        "prometheus_client",
        "trio_websocket",
        "streamkeel.observe.recorder",
    }


async def test_tokens_are_booked_to_the_upstream_that_spent_them(autojump_clock):
    script = in_turn(answer("reset", after=20), json_play(401, {}), answer())
    async with open_rig(two_upstreams(), script) as rig:
        seen = await rig.send(question())
        metrics = await scrape(rig)
    first, second = (metrics["tokens_total", "output", n] for n in ("first", "second"))
    assert first >= 20
    assert first + second == seen.message["usage"]["output_tokens"]
    assert metrics["tokens_total", "input", "first"] == 100
    assert metrics["tokens_total", "input", "second"] == 100
