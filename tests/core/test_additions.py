"""An upstream's own headers, body, query and proxy, and its key files."""

import base64
import re
import stat

import pytest
from plays import DIALECTS, NO_RECOVERY, error, says

from streamkeel.config import settings
from streamkeel.config.settings import SettingsError
from streamkeel.lab.client import question
from streamkeel.lab.rig import KEY, open_rig, settings_for
from streamkeel.lab.upstream import in_turn, json_play
from streamkeel.routing.config import Config

ENV = {"UPSTREAM_KEY": KEY, "TOKEN": "secret-token", "ODD": "secret &/@x"}


def config(more, dialect="anthropic", url="http://localhost", **env):
    return Config(settings.parse(settings_for(url, dialect, more)), {**ENV, **env})


async def sent(config, headers=None, env=None, **fields):
    async with open_rig(config, says("Fine."), env) as rig:
        assert (await rig.send(question(**fields), headers)).text == "Fine."
    return rig.upstream.requests[0]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_headers_and_a_query_go_with_each_request(dialect):
    headers = 'headers = { X-Title = "me", user-agent = "u", x-t = "Bearer ${TOKEN}" }'
    url = "http://localhost/base/?api-version=1&sig=${ODD}"
    request = await sent(config(headers, dialect, url), {"user-agent": "client"})
    assert request.headers["x-title"] == "me"
    assert request.headers["user-agent"] == "u"
    assert request.headers["x-t"] == "Bearer secret-token"
    assert re.fullmatch(
        r"/base/\w[^?]*\?(alt=sse&)?api-version=1&sig=secret%20%26%2F%40x", request.path
    )


async def test_a_beta_joins_the_clients_own():
    added = config('headers = { anthropic-beta = "ours" }')
    request = await sent(added, {"anthropic-beta": "theirs"})
    assert request.headers["anthropic-beta"] == "theirs,ours"


async def test_the_anthropic_dialect_can_send_its_key_as_a_bearer_token():
    request = await sent(config('auth = "bearer"'), {"x-api-key": "the-clients"})
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert "x-api-key" not in request.headers


async def test_a_body_is_merged_deeply_but_not_into_a_count():
    body = "body = { generationConfig = { seed = 7, thinkingConfig.x = [1] }, y = 2 }"
    merging = config(body, "gemini")
    thinking = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}
    plain = (await sent(config("", "gemini"), **thinking)).body
    plain["generationConfig"]["seed"] = 7
    plain["generationConfig"]["thinkingConfig"]["x"] = [1]
    for _ in range(2):
        assert (await sent(merging, **thinking)).body == {**plain, "y": 2}
    async with open_rig(merging, in_turn(json_play(200, {"totalTokens": 1}))) as rig:
        await rig.send(question(), path="/v1/messages/count_tokens")
    assert "y" not in rig.upstream.requests[0].body


async def test_an_upstream_has_a_proxy_of_its_own_or_none():
    env = {"HTTP_PROXY": "http://others:1"}
    own = config('proxy = "http://me:${ODD}@proxy:3128"', url="http://far.example")
    request = await sent(own, env=env)
    login = base64.b64encode(b"me:secret &/@x").decode()
    assert request.path == "http://far.example/v1/messages"
    assert request.headers["proxy-authorization"] == f"Basic {login}"
    direct = config('proxy = ""', url="http://far.example")
    assert (await sent(direct, env=env)).path == "/v1/messages"


async def test_what_an_upstream_echoes_of_them_reaches_no_client_or_recording(tmp_path):
    more = f"""
        headers = {{ x-t = "${{TOKEN}}", authorization = "Bearer secret-literal" }}
        proxy = "http://me:secret-password@proxy"
        {NO_RECOVERY}
        [recording]
        directory = "{tmp_path}"
    """

    def echo(request):
        return error(400, f"{request.path} {request.headers}")

    echoing = config(more, url="http://far.example?sig=${ODD}&k=secret-query")
    async with open_rig(echoing, echo) as rig:
        seen = await rig.send(question())
    message = seen.json["error"]["message"]
    [recording] = tmp_path.glob("*.jsonl")
    assert "sig=[key]" in message
    for text in (message, recording.read_text()):
        assert "secret" not in text
        assert base64.b64encode(b"me:secret-password").decode() not in text


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ('headers = { a = "${UNSET}" }', "headers.a: the environment variable UNSET"),
        ('headers = { a = "Bearer $TOKEN" }', "write a variable as ${TOKEN}"),
        ('headers = { a = "os.environ/TOKEN" }', "write a variable as ${TOKEN}"),
        ('headers = { a = { env = "TOKEN" } }', 'a variable as "${NAME}"'),
        ('headers = { a = "secret\\r\\nb: c" }', "one line of ASCII"),
        ('headers = { a = "${LINES}" }', "one line of ASCII"),
        ('headers = { "a: secret" = "" }', 'x-name = "value"'),
        ('headers = { Content-Length = "1" }', "set by the gateway"),
        ("body = { stream = false }", "stream comes from the client"),
        ('proxy = "ftp://me:secret@host"', "upstreams.up.proxy: it must be"),
        ('region = "x"', 'only for kind = "bedrock"'),
        ("background = true", 'only for kind = "openai-responses"'),
        ('api_base = "x"', "did you mean `base_url`?"),
        ('[[routes]]\nmatch = "*"\nrole = "think"', "use one of subagent, background"),
    ],
)
def test_a_slip_is_named_and_shows_no_secret(more, named):
    with pytest.raises(SettingsError, match=re.escape(named)) as caught:
        config(more, LINES="secret\nb: c")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("more", "path", "target", "named"),
    [
        ("body = { a = 1 }", "", "up", "body: set it on the far end"),
        ("", "", "up/model", "the far end's routes choose; write only up"),
        ("", "/${TOKEN}", "up", "only its query can hold"),
    ],
)
def test_what_would_silently_do_nothing_is_refused(more, path, target, named):
    text = f"""
        routes = [{{ match = "*", targets = ["{target}"] }}]
        [upstreams.up]
        kind = "streamkeel"
        base_url = "http://localhost{path}"
        {more}
    """
    with pytest.raises(SettingsError, match=re.escape(named)):
        Config(settings.parse(text), ENV)


def test_someone_elses_server_may_take_a_key_with_a_comma():
    key = "the-first-part-of-it,the-second"
    assert config("", UPSTREAM_KEY=key).providers["up"].key == key


def keys_in(tmp_path, data):
    (tmp_path / "keys").write_bytes(data)
    text = f'upstreams.up = {{ kind = "groq", api_key_file = "{tmp_path}/keys" }}'
    pool = Config(settings.parse(text), {}).providers["up"].pool
    return {key.label: key.value for key in pool.keys}


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_key_file_as_people_save_it(tmp_path, end):
    lines = [b"\xef\xbb\xbf# mine", b" one\t", b"", b"t#o==  # Ann's", b"one", b" "]
    assert keys_in(tmp_path, end.join(lines)) == {"keys:2": "one", "keys:4": "t#o=="}


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"one\nGROQ_API_KEY=secret", "line 2, must hold one key, without NAME="),
        (b'"secret",', "without quotes"),
        (b"secret-of-some-length,secret-of-some-length", "no comma"),
        (b"secret secret", "no spaces"),
        (b"# none", "is empty"),
        ("secret é".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_key_file_is_named_by_its_line(tmp_path, data, named):
    with pytest.raises(SettingsError, match=re.escape(named)) as caught:
        keys_in(tmp_path, data)
    assert "secret" not in str(caught.value)


def test_a_file_that_holds_a_relays_key_is_made_private(tmp_path, capsys):
    path = tmp_path / "config.toml"
    path.write_text('upstreams.far = { kind = "streamkeel", api_key = "secret" }')
    path.chmod(0o644)
    settings.load(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "readable only by its owner" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("relay", "named"),
    [
        ('listen = "h:1"', "set all of listen"),
        (
            'listen = "1", certificate_file = "c", private_key_file = "p"',
            "relay.listen",
        ),
        ('listen = "h:1", certificate_file = "c", private_key_file = "p"', "key_file"),
    ],
)
def test_half_a_relay_is_refused(relay, named):
    with pytest.raises(SettingsError, match=named):
        settings.parse(f"relay = {{ {relay} }}")
