"""Each preset's request, as it leaves for its provider's own address."""

import re
import socket
import ssl
from contextlib import suppress

import anthropic
import httpx2
import openai
import pytest
import trio
from core.tls_peer import pipe
from genai_prices.data import providers as priced
from openai.providers import bedrock
from plays import says

from streamkeel.config import settings
from streamkeel.config.choice import with_model
from streamkeel.config.presets import PRESETS
from streamkeel.config.settings import Settings, SettingsError
from streamkeel.lab.client import question
from streamkeel.lab.rig import Rig
from streamkeel.routing.config import Config

KEY = "a-made-up-key"
BEARER, IN_HEADER = {"authorization": f"Bearer {KEY}"}, {"x-api-key": KEY}
KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
CHAT, MESSAGES = "/chat/completions", "/v1/messages"
AZURE = {"AZURE_OPENAI_ENDPOINT": "https://acme.openai.azure.com/"}
FOUNDRY = {"ANTHROPIC_FOUNDRY_RESOURCE": "acme"}
AWS = {"AWS_REGION": "eu-west-1"}
BEDROCK = "https://bedrock-runtime.eu-west-1.amazonaws.com"
# The choice, its variable and any others; the base URL, path and header in its docs.
DOCUMENTED = [
    (
        "openrouter/anthropic/claude-opus-5.5",
        "OPENROUTER_API_KEY",
        {},
        "https://openrouter.ai/api/v1",
        CHAT,
        BEARER,
    ),
    (
        "deepseek/deepseek-v4-pro",
        "DEEPSEEK_API_KEY",
        {},
        "https://api.deepseek.com",
        CHAT,
        BEARER,
    ),
    (
        "groq/openai/gpt-oss-120b",
        "GROQ_API_KEY",
        {},
        "https://api.groq.com/openai/v1",
        CHAT,
        BEARER,
    ),
    ("xai/grok-4.7", "XAI_API_KEY", {}, "https://api.x.ai/v1", CHAT, BEARER),
    (
        "mistral/mistral-large-latest",
        "MISTRAL_API_KEY",
        {},
        "https://api.mistral.ai/v1",
        CHAT,
        BEARER,
    ),
    (
        "moonshot/kimi-k3",
        "MOONSHOT_API_KEY",
        {},
        "https://api.moonshot.ai/v1",
        CHAT,
        BEARER,
    ),
    ("zai/glm-5.3", "ZAI_API_KEY", {}, "https://api.z.ai/api/paas/v4", CHAT, BEARER),
    (
        "azure/gpt-4.1",
        "AZURE_OPENAI_API_KEY",
        AZURE,
        "https://acme.openai.azure.com/openai/v1",
        CHAT,
        BEARER,
    ),
    (
        "azure/claude-opus-5-5",
        "ANTHROPIC_FOUNDRY_API_KEY",
        FOUNDRY,
        "https://acme.services.ai.azure.com/anthropic",
        MESSAGES,
        IN_HEADER,
    ),
    (
        "bedrock/openai.gpt-oss-120b-1:0",
        "AWS_BEARER_TOKEN_BEDROCK",
        AWS,
        f"{BEDROCK}/openai/v1",
        CHAT,
        BEARER,
    ),
    (
        "bedrock/global.anthropic.claude-opus-5-5",
        "AWS_BEARER_TOKEN_BEDROCK",
        AWS,
        f"{BEDROCK}/anthropic",
        MESSAGES,
        IN_HEADER,
    ),
    (
        "ollama/qwen3-coder:30b",
        "OLLAMA_API_KEY",
        {},
        "http://127.0.0.1:11434/v1",
        CHAT,
        {},
    ),
    ("lmstudio/openai/gpt-oss-20b", "NONE", {}, "http://127.0.0.1:1234/v1", CHAT, {}),
    (
        "lmstudio/openai/gpt-oss-20b",
        "LM_API_TOKEN",
        {},
        "http://127.0.0.1:1234/v1",
        CHAT,
        BEARER,
    ),
    ("openai/gpt-4.1", "OPENAI_API_KEY", {}, "https://api.openai.com/v1", CHAT, BEARER),
    (
        "anthropic/claude-opus-5-5",
        "ANTHROPIC_API_KEY",
        {},
        "https://api.anthropic.com",
        MESSAGES,
        IN_HEADER,
    ),
]
each_preset = pytest.mark.parametrize(
    ("choice", "variable", "env", "base_url", "path", "header"),
    DOCUMENTED,
    ids=[row[0] for row in DOCUMENTED],
)


class AnyHost(Rig):
    """Whatever is dialled, the scripted upstream answers, with that host's name."""

    def __init__(self, nursery, config, authority):
        super().__init__(nursery, config, says("Fine."), {})
        self._authority = authority

    async def _dial(self, host, port):
        self.scheme = "https" if port == 443 else "http"
        if self.scheme == "http":
            return await super()._dial(host, port)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._authority.issue_cert(host).configure_cert(context)

        async def unwrap(sock):
            outer = trio.SSLStream(
                _stream(sock), context, server_side=True, https_compatible=True
            )
            with suppress(trio.BrokenResourceError):
                await pipe(outer, _stream(self._pair(self.upstream.handle)))

        return self._pair(unwrap)


def _stream(sock: socket.socket):
    return trio.SocketStream(trio.socket.from_stdlib_socket(sock))


async def sent_by(config, authority):
    """The URL, the headers that hold a key, and the body."""
    async with trio.open_nursery() as nursery:
        rig = AnyHost(nursery, config, authority)
        assert (await rig.send(question())).text == "Fine."
        await rig.gateway.upstreams.close_idle()
    [request] = rig.upstream.requests
    keys = {k: v for k, v in request.headers.items() if k in KEY_HEADERS}
    return f"{rig.scheme}://{request.headers['host']}{request.path}", keys, request.body


def chosen(choice, env, text=""):
    return Config(with_model(settings.parse(text), choice, env), env)


@each_preset
async def test_a_preset_is_its_documented_address_written_by_hand(
    authority, choice, variable, env, base_url, path, header
):
    config = chosen(choice, {variable: KEY, **env})
    url, keys, body = await sent_by(config, authority)
    assert (url, keys) == (base_url + path, header)

    kind = "anthropic" if path == MESSAGES else "openai"
    by_hand = chosen(
        f"up/{choice.partition('/')[2]}",
        {},
        f'upstreams.up = {{ kind = "{kind}", base_url = "{base_url}" }}',
    )
    [ours], [theirs] = config.targets("any"), by_hand.targets("any")
    assert (ours.facts, ours.origin) == (theirs.facts, theirs.origin)
    assert body == (await sent_by(by_hand, authority))[2]


def test_every_preset_is_tried():
    tried = {row[0].partition("/")[0] for row in DOCUMENTED}
    assert {kind for kind, preset in PRESETS.items() if preset.url} <= tried


@pytest.mark.parametrize(
    "kind", ["openrouter", "deepseek", "groq", "xai", "mistral", "moonshot", "zai"]
)
def test_the_price_table_knows_each_address_as_that_companys(kind):
    owners = [p.id for p in priced if re.match(p.api_pattern, PRESETS[kind].url)]
    assert kind in owners[0].replace("-", "")


def sdk_request(new_client, call):
    requests = []

    def answer(request):
        requests.append(request)
        return httpx2.Response(200, json={})

    call(new_client(httpx2.Client(transport=httpx2.MockTransport(answer))))
    return requests[0]


async def test_the_clouds_own_sdks_send_the_same(authority, monkeypatch):
    env = {"ANTHROPIC_FOUNDRY_API_KEY": KEY, "AWS_BEARER_TOKEN_BEDROCK": KEY}
    env |= FOUNDRY | AWS
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    runtime = bedrock(endpoint="runtime")
    requests = {
        "azure/claude-opus-5-5": sdk_request(
            lambda http: anthropic.AnthropicFoundry(http_client=http),
            lambda sdk: sdk.messages.create(model="m", max_tokens=1, messages=[]),
        ),
        "bedrock/openai.gpt-oss-20b": sdk_request(
            lambda http: openai.OpenAI(provider=runtime, http_client=http),
            lambda sdk: sdk.chat.completions.create(model="m", messages=[]),
        ),
    }
    for choice, theirs in requests.items():
        url, keys, _ = await sent_by(chosen(choice, env), authority)
        assert url == str(theirs.url)
        assert keys
        assert keys == {name: theirs.headers.get(name) for name in keys}


@pytest.mark.parametrize("variable", ["GEMINI_API_KEY", "GOOGLE_API_KEY"])
@pytest.mark.parametrize("choice", ["gemini", "google"])
async def test_gemini_takes_either_of_googles_variables(authority, choice, variable):
    url, keys, _ = await sent_by(chosen(choice, {variable: KEY}), authority)
    assert url.startswith("https://generativelanguage.googleapis.com/v1beta/models/")
    assert keys == {"x-goog-api-key": KEY}


def test_no_provider_is_picked_from_a_key_that_happens_to_be_set():
    variables = {name for preset in PRESETS.values() for name in preset.key_variables}
    env = dict.fromkeys(variables - {"GEMINI_API_KEY"}, KEY)
    with pytest.raises(SettingsError, match="no upstream"):
        Config(Settings(), env)


@pytest.mark.parametrize(
    ("table", "env", "base_url", "key"),
    [
        # The vendor's key never goes unasked to someone else's server.
        (
            'kind = "openai", base_url = "http://own"',
            {"OPENAI_API_KEY": KEY},
            "http://own",
            None,
        ),
        (
            'kind = "zai", base_url = "https://z/coding"',
            {"ZAI_API_KEY": KEY},
            "https://z/coding",
            KEY,
        ),
        (
            'kind = "groq", api_key_env = "K"',
            {"GROQ_API_KEY": "other", "K": KEY},
            PRESETS["groq"].url,
            KEY,
        ),
        (
            'kind = "bedrock", region = "eu-west-1", api_key_env = "K"',
            {"K": KEY, "AWS_REGION": "x"},
            f"{BEDROCK}/anthropic",
            KEY,
        ),
        (
            'kind = "azure", base_url = "https://apim/x/openai/v1/"',
            {"AZURE_API_KEY": KEY},
            "https://apim/x/anthropic",
            KEY,
        ),
    ],
)
def test_a_table_comes_before_the_usual_variables(table, env, base_url, key):
    config = Config(settings.parse(f"upstreams.up = {{ {table} }}"), env)
    [target] = config.targets("claude-opus-5-6")
    assert (target.provider.base_url, target.provider.key) == (base_url, key)


@pytest.mark.parametrize(
    ("choice", "env", "base_url"),
    [
        ("ollama/m", {"OLLAMA_HOST": "0.0.0.0"}, "http://127.0.0.1:11434/v1"),
        ("ollama/m", {"OLLAMA_HOST": ":9"}, "http://127.0.0.1:9/v1"),
        ("ollama/m", {"OLLAMA_HOST": "gpu-box"}, "http://gpu-box:11434/v1"),
        ("ollama_chat/m", {"OLLAMA_HOST": "https://gpu/"}, "https://gpu/v1"),
        ("ollama/m", {"OLLAMA_HOST": "http://gpu:9/v1"}, "http://gpu:9/v1"),
        ("openai/m", {"OPENAI_BASE_URL": "https://own/v1"}, "https://own/v1"),
        ("openai/m", {"OPENAI_API_BASE": "https://own/v1"}, "https://own/v1"),
        ("gemini/m", {"GOOGLE_GEMINI_BASE_URL": "https://own"}, "https://own"),
        (
            "azure/m",
            {"ANTHROPIC_FOUNDRY_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": "b", **FOUNDRY},
            "https://acme.openai.azure.com/openai/v1",
        ),
    ],
)
def test_with_no_table_it_goes_where_the_providers_own_tools_do(choice, env, base_url):
    assert chosen(choice, env).targets("any")[0].provider.base_url == base_url


PORTAL = "https://acme.cognitiveservices.azure.com"
DATED = "?api-version=2025-04-01-preview"


@pytest.mark.parametrize(
    ("kind", "pasted", "model", "sent_to"),
    [
        ("openai", f"https://own/v1{CHAT}", "m", f"https://own/v1{CHAT}"),
        ("openai", f"https://own{CHAT}/?a=1", "m", f"https://own{CHAT}?a=1"),
        ("openai", "https://own", "m", f"https://own{CHAT}"),
        ("deepseek", f"https://own{CHAT}", "m", f"https://own{CHAT}"),
        ("anthropic", f"https://own/a{MESSAGES}", "m", f"https://own/a{MESSAGES}"),
        (
            "openai-responses",
            "https://own/v1/responses",
            "m",
            "https://own/v1/responses",
        ),
        (
            "gemini",
            "https://own/v1beta/models/",
            "m",
            "https://own/v1beta/models/m:streamGenerateContent?alt=sse",
        ),
        ("ollama", "https://own", "m", f"https://own/v1{CHAT}"),
        ("lmstudio", "https://own/", "m", f"https://own/v1{CHAT}"),
        ("ollama", "https://own/llm", "m", f"https://own/llm{CHAT}"),
        (
            "azure",
            f"{PORTAL}/openai/deployments/m{CHAT}{DATED}",
            "m",
            f"{PORTAL}/openai/v1{CHAT}",
        ),
        (
            "azure",
            f"{PORTAL}/openai/responses{DATED}&a=1",
            "gpt-5.4",
            f"{PORTAL}/openai/v1/responses?a=1",
        ),
        ("azure", "https://openai", "m", f"https://openai/openai/v1{CHAT}"),
        (
            "azure",
            f"https://own/anthropic{MESSAGES}",
            "claude-opus-5-5",
            f"https://own/anthropic{MESSAGES}",
        ),
        ("openai", f"{PORTAL}/openai/v1", "gpt-5.4", f"{PORTAL}/openai/v1/responses"),
        (
            "bedrock",
            "https://own",
            "us.openai.gpt-6-astra",
            "https://own/openai/v1/responses",
        ),
    ],
)
async def test_an_address_works_as_a_portal_or_another_gateway_has_it(
    authority, kind, pasted, model, sent_to
):
    text = f'upstreams.up = {{ kind = "{kind}", base_url = "{pasted}" }}'
    url, _, _ = await sent_by(chosen(f"up/{model}", {}, text), authority)
    assert url == sent_to


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ('kind = "bedrock", location = "eu-west-1"', "use region"),
        ('kind = "groq", models = ["m"]', "name a model in [[routes]]"),
        ('kind = "groq", model = "m"', "name a model in [[routes]]"),
        (f'kind = "azure", resource = "{PORTAL}"', "put its address in base_url"),
        (
            'kind = "zai", base_url = "https://api.z.ai/api/anthropic"',
            'kind = "anthropic"',
        ),
        (
            'kind = "zai", base_url = "https://api.z.ai/api/coding/paas/v4"',
            "the variable ZAI_API_KEY",
        ),
        (
            'kind = "groq", api_key_env = ["A", "B"], headers.Authorization = "x"',
            "would replace every key",
        ),
    ],
)
def test_a_table_that_cannot_do_what_it_says_is_refused(table, named):
    with pytest.raises(SettingsError, match=re.escape(named)):
        chosen(None, {"A": "a", "B": "b"}, f"upstreams.up = {{ {table} }}")


@pytest.mark.parametrize("text", ['{\n  "Providers": []\n}', "# ours\nmodel_list:\n"])
def test_another_gateways_file_leads_to_the_table_of_words(text):
    with pytest.raises(SettingsError, match="keys-and-routes"):
        settings.parse(text)


async def test_a_body_with_tomls_own_kinds_of_value_is_sent(authority):
    text = 'upstreams.up = { kind = "ollama", body.metadata.since = 2027-01-31 }'
    _, _, body = await sent_by(chosen("up/m", {}, text), authority)
    assert body["metadata"] == {"since": "2027-01-31"}


FILE = """
upstreams.work = { kind = "openrouter", api_key_env = "WORK_KEY" }
upstreams.local = { kind = "openai", base_url = "http://localhost:8080/v1" }
upstreams.unset = { kind = "groq" }
routes = [
    { match = "*", role = "search", targets = ["unset/s"] },
    { match = "claude-haiku-*", targets = ["local/small", "work/a/small"] },
    { match = "*", targets = ["work/a/large"] },
]
"""


@pytest.mark.parametrize(
    ("choice", "haiku", "opus"),
    [
        ("work/b/c", "work/b/c", "work/b/c"),
        ("openrouter/b/c", "work/b/c", "work/b/c"),
        ("work", "work/a/small", "work/a/large"),
        ("local", "local/small", "local/small"),
        ("openai/gpt-5", "openai/gpt-5", "openai/gpt-5"),
        ("deepseek", "deepseek/deepseek-v4-pro", "deepseek/deepseek-v4-pro"),
    ],
)
def test_beside_a_file_the_choice_is_the_only_upstream(choice, haiku, opus):
    env = dict.fromkeys(("WORK_KEY", "OPENAI_API_KEY", "DEEPSEEK_API_KEY"), KEY)
    config = chosen(choice, env, FILE)
    assert len(config.providers) == 1
    assert [t.name for t in config.targets("claude-haiku-5-5")] == [haiku]
    assert [t.name for t in config.targets("claude-opus-5-6")] == [opus]


@pytest.mark.parametrize(
    ("choice", "env", "named"),
    [
        ("openruter/m", {}, "did you mean openrouter?"),
        ("openrouter,anthropic/claude", {}, "with a slash"),
        ("gpt-5", {}, "write PROVIDER/MODEL, with one of gemini"),
        ("", {}, "write PROVIDER/MODEL"),
        ("groq/m", {"GROQ_API_KEY": " "}, "the variable GROQ_API_KEY"),
        ("bedrock/m", {"AWS_BEARER_TOKEN_BEDROCK": KEY}, "it has no region"),
        (
            "azure/m",
            {"AZURE_API_KEY": KEY, "AZURE_API_BASE": "https://a/b"},
            "names no",
        ),
        ("azure/m", {"AZURE_API_KEY": KEY, **FOUNDRY}, "the variable AZURE_API_BASE"),
        ("ollama/m", {"OLLAMA_HOST": "a b"}, "OLLAMA_HOST is not"),
    ],
)
def test_a_bad_choice_is_named(choice, env, named):
    with pytest.raises(SettingsError, match=re.escape(named)):
        chosen(choice, env)


@pytest.mark.parametrize("kind", ["openai", "openai-responses", "anthropic", "gemini"])
def test_a_table_takes_no_key_that_the_shell_keeps_for_another_server(kind):
    preset = PRESETS[kind]
    for elsewhere in preset.url_variables:
        env = {preset.key_variables[0]: KEY, elsewhere: "https://own"}
        with pytest.raises(SettingsError, match=f"{elsewhere} is set"):
            chosen(None, env, f'upstreams.up.kind = "{kind}"')
    named = f'{{ kind = "{kind}", api_key_env = "{preset.key_variables[0]}" }}'
    assert chosen(None, env, f"upstreams.up = {named}").providers["up"].key == KEY


@pytest.mark.parametrize(
    ("kind", "routes", "model"),
    [
        ("gemini", ["background"], "gemini-3.8-flash"),
        ("gemini", ["haiku"], "gemini-3.8-flash"),
        ("gemini", ["all", "background"], "large"),
        ("groq", ["sonnet", "background"], "large"),
    ],
)
def test_a_chosen_upstreams_small_model_does_not_take_the_conversation(
    kind, routes, model
):
    written = {
        "background": '{ match = "*", role = "background", targets = ["up/small"] }',
        "haiku": '{ match = "claude-haiku-*", targets = ["up/small"] }',
        "sonnet": '{ match = "claude-sonnet-*", targets = ["up/large"] }',
        "all": '{ match = "*", targets = ["up/large"] }',
    }
    text = f"""
        upstreams.up = {{ kind = "{kind}", api_key_env = "K" }}
        routes = [{", ".join(written[name] for name in routes)}]
    """
    config = chosen("up", {"K": KEY}, text)
    assert [target.model for target in config.targets("claude-opus-5-6")] == [model]
    assert sum(route.is_for_everything for route in config.routes) == 1
