"""Two replicas behind real HAProxy and nginx, set as in deploy/ but for the ports."""

import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from daemon.helpers import DEPLOY, WHOLE, is_refused, reserved_port, streams
from plays import says

from rig.processes import PATIENCE, connect, send, serve, wait_for
from rig.relay import link_to
from streamkeel.lab.client import question, request_bytes
from streamkeel.lab.contract import violations
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play, json_play

pytestmark = pytest.mark.system
KEY = {"x-api-key": "sesame"}
NGINX_MAIN = """
daemon off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp;
    fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    include nginx.conf;
}
"""


@contextmanager
def balancer(name, scratch, ports):
    file = {"haproxy": "haproxy.cfg", "nginx": "nginx.conf"}[name]
    text = (DEPLOY / file).read_text()
    for example, port in zip((8787, 8788, 8789), ports, strict=True):
        text = text.replace(f"127.0.0.1:{example}", f"127.0.0.1:{port}")
    (scratch / file).write_text(text)
    (scratch / "main.conf").write_text(NGINX_MAIN)
    options = (
        ["-db", "-f", file]
        if name == "haproxy"
        else ["-p", scratch, "-c", "main.conf", "-e", "stderr"]
    )
    with subprocess.Popen(
        [name, *options], cwd=scratch, env={"PATH": "/usr/sbin:/usr/bin"}
    ) as process:
        try:
            url = f"http://127.0.0.1:{ports[0]}"
            wait_for(lambda: process.poll() is not None or not is_refused(url), name)
            yield url
        finally:
            process.terminate()


@pytest.fixture(params=["haproxy", "nginx"])
def cluster(request, tmp_path, up):
    settings = settings_for(
        up.url, top='client_key_env = "OURS"', more="[timeouts]\ndrain = 3600"
    )
    with ExitStack() as stack:
        ports = [stack.enter_context(reserved_port()) for _ in range(3)]
        replicas = [
            stack.enter_context(
                serve(
                    tmp_path / str(n),
                    settings,
                    {"OURS": "sesame"},
                    listen=f"127.0.0.1:{n}",
                )
            )
            for n in ports[1:]
        ]
        yield SimpleNamespace(
            url=stack.enter_context(balancer(request.param, tmp_path, ports)),
            replicas=replicas,
        )


@pytest.mark.parametrize("name", ["haproxy", "nginx"])
def test_a_replica_with_no_key_serves_nobody_through_a_balancer(name, tmp_path, up):
    with (
        reserved_port() as front,
        reserved_port() as back,
        serve(tmp_path, settings_for(up.url), listen=f"127.0.0.1:{back}"),
        balancer(name, tmp_path, [front, back, back]) as url,
    ):
        seen = send(url, question())
    assert seen.status == 403 and "proxy" in seen.json["error"]["message"]


def signing_model(request):
    """Calls a tool at each step, and refuses any call without its step's signature."""
    parts = [part for content in request.body["contents"] for part in content["parts"]]
    signatures = [
        part.get("thoughtSignature") for part in parts if "functionCall" in part
    ]
    if signatures != [f"sig{step}" for step in range(len(signatures))]:
        return json_play(403, {"error": {"message": f"wrong signatures: {signatures}"}})
    step = len(signatures)
    return Play(
        frames(
            "gemini",
            [Think("Hm."), Call("count", {"step": step})],
            signature=f"sig{step}",
        )
    )


def test_a_signed_tool_loop_alternates_and_survives_the_loss_of_a_replica(cluster, up):
    up.script = signing_model
    messages = [{"role": "user", "content": "Count."}]
    tools = [{"name": "count", "input_schema": {"type": "object"}}]
    for step in range(10):
        if step == 6:
            cluster.replicas[0].process.kill()
            cluster.replicas[0].process.wait()
        seen = send(
            cluster.url,
            question(messages=messages, tools=tools, thinking={"type": "adaptive"}),
            KEY,
        )
        assert (
            violations(seen, model="claude-test", keepalive=None) == []
            and seen.status == 200
        )
        [call] = [block for block in seen.blocks if block["type"] == "tool_use"]
        assert call["input"] == {"step": step}
        result = {
            "type": "tool_result",
            "tool_use_id": call["id"],
            "content": "counted",
        }
        messages += [
            {"role": "assistant", "content": seen.blocks},
            {"role": "user", "content": [result]},
        ]

    served_by = [
        request.headers["via"] for request in up.requests
    ]  # each gateway has a mark of its own
    assert len(served_by) == 10 and len(set(served_by[6:])) == 1
    assert served_by[:6] == served_by[:2] * 3 and served_by[0] != served_by[1]


def test_streams_are_not_buffered_and_outlive_a_replicas_stop(cluster, held):
    stopping = cluster.replicas[0]
    with streams(cluster.url, 10, KEY) as before:
        stopping.process.terminate()
        stopping.wait_for_log("stopping: [1-9]")
        with streams(cluster.url, 10, KEY) as after:
            held.release()
            assert before.ended() == after.ended() == {WHOLE}
    assert stopping.process.wait(PATIENCE) == 0


def test_a_reattach_reaches_the_replica_that_holds_the_reply(cluster, up, tmp_path):
    words = [f"word{number} " for number in range(40)]
    up.script = says(*words, every=0.03)
    port = int(cluster.url.rpartition(":")[2])
    with link_to(port, lambda: Mishap(seconds=0.25)) as link:
        near_settings = f"""
            [upstreams.relay]
            kind = "streamkeel"
            base_url = "http://127.0.0.1:{link.port}"
            api_key = "sesame"
        """
        with (
            serve(tmp_path / "near", near_settings) as near,
            streams(near.url, 20) as many,
        ):
            assert many.ended() == {"".join(words)}
    assert len(up.requests) == 20 and len(link.deaths) >= 40
    assert len({request.headers["via"] for request in up.requests}) == 2


def test_a_client_that_leaves_cancels_the_upstream_request(cluster, up):
    up.script = lambda request: Play(status=None, ending="stall")
    with connect(cluster.url) as client:
        client.sendall(request_bytes(question(stream=False), KEY))
        wait_for(lambda: up.requests)
    wait_for(lambda: up.open_connections == 0, "the upstream request to end")


def test_large_requests_the_key_and_the_pages_websocket_pass_through(cluster):
    large = question(messages=[{"role": "user", "content": "x" * 5 * 2**20}])
    assert send(cluster.url, large, KEY).text == "Hello."
    assert send(cluster.url, question()).status == 401
    handshake = {
        "host": cluster.url.removeprefix("http://"),
        "origin": cluster.url,
        "connection": "Upgrade",
        "upgrade": "websocket",
        "sec-websocket-version": "13",
        "sec-websocket-key": "AAAAAAAAAAAAAAAAAAAAAA==",
    }
    with connect(cluster.url) as viewer:
        viewer.sendall(request_bytes(b"", handshake | KEY, "GET", "/events"))
        assert viewer.recv(100).startswith(b"HTTP/1.1 101")
