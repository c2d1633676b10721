"""The status page in a real browser: what it says, and whether it can be read."""

import subprocess
from urllib.parse import quote

import pytest
from observe.browser import every
from observe.scenes import (
    BUSY,
    GATEWAY_KEY,
    NO_SUCH_MODEL,
    answer,
    locked,
    one_upstream,
    two_upstreams,
    under_way,
)
from observe.watching import serving, watching

from streamkeel.config import settings
from streamkeel.lab.client import question
from streamkeel.lab.rig import open_rig
from streamkeel.lab.upstream import in_turn, json_play
from streamkeel.routing.config import Config

pytestmark = pytest.mark.system
MARKUP = (
    'claude-<img src=x onerror="document.title=1"><b id="injected">x</b>' + "w" * 100
)
FIRST, SECOND = "first/gemini-3.8-flash", "second/claude-test"
QUICK = answer(pace=0)
CUT = answer("reset", after=20, pace=0)
# By WCAG's formula, against all the backgrounds behind the text.
FAINT_TEXTS = """{
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    const paint = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
    };
    const luminance = () => {
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) =>
            v <= 10 ? v / 255 / 12.92 : ((v / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const paintBehind = (node) => {
        if (node.parentElement) paintBehind(node.parentElement);
        paint(getComputedStyle(node).backgroundColor);
    };
    [...document.querySelectorAll("body *")].filter((node) => {
        const hasText = [...node.childNodes].some((child) => child.data?.trim());
        if (!hasText || !node.checkVisibility()) return false;
        paintBehind(node);
        const behind = luminance();
        paint(getComputedStyle(node).color);
        return Math.max(behind / luminance(), luminance() / behind) < 4.5;
    }).map((node) => node.innerText)
}"""
CLIPPED_TEXTS = f"""{every("main :is(b, span, code, dd, li)")}
    .filter((node) => node.innerText && node.scrollWidth > node.clientWidth + 1)
    .map((node) => node.innerText)"""


async def test_a_clients_text_stays_text(tab):
    async with watching(tab, one_upstream(), in_turn(NO_SUCH_MODEL)) as rig:
        await rig.send(question(model=MARKUP))
        await tab.click("#recent summary")
        await tab.until_shown(rig.trace.id)
        assert await tab.texts(".model") == [MARKUP, MARKUP]
        assert f"only/{MARKUP}" in await tab.texts(".where")
        assert await tab.texts("main img, #injected") == []


async def test_all_text_is_whole_and_has_contrast_in_each_scheme_and_width(tab):
    too_long = json_play(400, {"error": {"message": "prompt is too long"}})
    denied = json_play(401, {})
    script = in_turn(
        *(QUICK, too_long),
        *(CUT, denied, denied),
        *(BUSY, QUICK),
        answer("stall", after=9, pace=0),
    )
    async with watching(tab, two_upstreams(), script) as rig:
        for model in ("claude-sonnet-5-6-20270101", MARKUP, "claude-a"):
            await rig.send(question(model=model))
        rig.gateway.health.cooldowns.clear()
        await rig.send(question())
        async with under_way(rig, question()):
            await tab.until_texts("#live .badge", "text")
        await tab.until_texts(
            "#recent .badge", "client left", "recovered", "cut", "refused", "clean"
        )
        await tab.value(f"{every('.request')}.forEach(row => row.open = true)")
        await tab.until_shown(rig.trace.id)
        for scheme, width in (("light", 1200), ("dark", 900), ("light", 340)):
            await tab.visit(None, scheme, width)
            red = await tab.value(
                r"getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]"
            )
            assert (int(red) > 128) == (scheme == "light")
            assert await tab.value(FAINT_TEXTS) == []
            assert await tab.value(CLIPPED_TEXTS) == []
            assert await tab.value("document.documentElement.scrollWidth") == width


async def test_after_a_failover_each_step_names_its_target(tab):
    script = in_turn(CUT, json_play(401, {}), QUICK)
    async with watching(tab, two_upstreams(), script) as rig:
        await rig.send(question())
        await tab.until_texts(".route", f"→\xa0{FIRST}\n→\xa0{SECOND}")
        rejected = "the upstream rejected the credentials"
        assert await tab.texts(".why") == [f"{FIRST}: {rejected} · 3 attempts"]
        await tab.click("#recent summary")
        await tab.until_shown("the reply is whole")
        whats, wheres = await tab.texts(".steps .what"), await tab.texts(".where")
    steps = dict(zip(whats, wheres, strict=True))
    assert steps[rejected] == steps["asked the model to go on"] == FIRST
    assert steps["failed over, and asked the model to go on"] == SECOND
    texts = [at for at, what in enumerate(whats) if what.startswith("text")]
    assert [wheres[at] for at in texts] == [FIRST, SECOND]


async def test_a_newcomer_is_told_what_the_words_mean_and_how_a_cut_ended(tab):
    async with watching(tab, one_upstream(), in_turn(CUT, json_play(401, {}))) as rig:
        await rig.send(question())
        await tab.until_shown("1 cut\nincomplete, and the client was told")
        await tab.until_shown("0 recovered\nwhole, after a failure was mended")
        await tab.until_shown("Open a row")
        [began] = await tab.texts("summary .began")
        age = await tab.value(
            f"Date.now() - new Date(new Date().toDateString() + ' {began}')"
        )
        assert age % 86_400_000 < 30_000
        await tab.click("#recent summary")
        await tab.until_shown("gave up, and told the client")


async def test_a_silence_that_goes_on_shows_on_the_timeline(tab, monkeypatch):
    monkeypatch.setattr("streamkeel.observe.snapshot.SILENCE", 0.2)
    async with (
        watching(tab, one_upstream(), answer("stall", after=9, pace=0)) as rig,
        under_way(rig, question()),
    ):
        await tab.until("!!document.querySelector('#live .timeline .silence')")
        assert await tab.texts("#live .badge") == ["silence"]


def what_a_shell_runs(line):
    """The arguments and variables that the command's client would get."""
    clients = ("claude", "codex", "gemini", "opencode")
    stand_ins = "".join(f'{name}() {{ echo "$@"; env; }}\n' for name in clients)
    script = f"KEY='{GATEWAY_KEY}'\n{stand_ins}{line}"
    return subprocess.check_output(["bash", "-c", script], env={}, text=True)


async def test_the_empty_page_has_a_command_for_each_client_with_the_key(tab):
    async with watching(tab, two_upstreams(), QUICK) as rig:
        url = await tab.value("location.origin")
        clients = ["Claude Code", "Codex", "Gemini CLI", "OpenCode"]
        assert await tab.texts(".client") == clients
        assert "ANTHROPIC_AUTH_TOKEN=any claude" in (await tab.texts(".line"))[0]

        rig.gateway.config = locked()
        await tab.visit(f"{url}/#key={quote(GATEWAY_KEY)}")
        await rig.send(question())  # one with no key needs the hint all the more
        await tab.until_shown("the gateway's key was missing or wrong")
        await tab.until_shown("First set KEY")
        assert GATEWAY_KEY not in await tab.value("document.body.innerHTML")
        for line in await tab.texts(".line"):
            given = what_a_shell_runs(line)
            assert url in given
            assert f"={GATEWAY_KEY}\n" in given

        await rig.send(question(), {"x-api-key": GATEWAY_KEY})
        await tab.until("document.querySelector('#hint').hidden")


async def test_the_hint_leaves_a_clients_own_login_in_place(tab):
    text = """
        client_key_env = "GATEWAY_KEY"
        [upstreams.own]
        kind = "anthropic"
        base_url = "http://localhost:1"
        pass_client_credentials = true
    """
    config = Config(settings.parse(text), {"GATEWAY_KEY": GATEWAY_KEY})
    async with watching(tab, config, QUICK):
        await tab.value(f"location.hash = 'key={quote(GATEWAY_KEY)}'")
        await tab.until_shown("Point a client here")
        line, *_ = await tab.texts(".line")
    given = what_a_shell_runs(line)
    assert f"ANTHROPIC_CUSTOM_HEADERS=x-streamkeel-key: {GATEWAY_KEY}\n" in given
    assert "ANTHROPIC_AUTH_TOKEN" not in given


async def test_it_asks_for_the_key_or_takes_it_from_the_address(tab):
    async def enter(key):
        await tab.call("Input.insertText", text=key)
        await tab.value("document.querySelector('#login button').click()")

    async with watching(tab, locked(), answer()) as rig:
        url = await tab.value("location.origin")
        await tab.until_shown("This gateway needs its key")
        await enter("wröng")
        await tab.until_shown("refused that key")
        await enter(f" {GATEWAY_KEY} ")
        await tab.until_shown("No request is open")

        rig.gateway.config = locked("OTHER_KEY")
        await tab.until_shown("refused that key")
        rig.gateway.config = locked()
        await tab.value("sessionStorage.clear()")
        await tab.visit("about:blank")
        await tab.visit(f"{url}/#key={quote(GATEWAY_KEY)}")
        await tab.until_shown("No request is open")
        assert await tab.value("location.href") == f"{url}/"


@pytest.mark.parametrize("paused", [False, True])
async def test_it_finds_a_restarted_gateway_and_never_calls_old_rows_current(
    tab, paused
):
    async with watching(tab, two_upstreams(), QUICK) as rig:
        address = await tab.value("location.host")
        await rig.send(question(model="claude-before"))
        await tab.until_texts("#recent .model", "claude-before")
        if paused:
            await tab.click("#pause")
            await tab.until_shown("Paused at")
    await tab.until_shown("Connection lost")
    async with open_rig(two_upstreams(), QUICK) as rig, serving(rig.gateway, address):
        await rig.send(question(model="claude-after"))
        if paused:
            await tab.until_texts(
                "#link", "Paused, and the gateway has restarted since"
            )
            assert await tab.texts("#recent .model") == ["claude-before"]
            await tab.click("#pause")
        await tab.until_texts("#recent .model", "claude-after")
        assert await tab.texts("#link") == ["Connected"]
