"""What a person is reading on the status page stays as it is, while traffic goes on."""

import pytest
from observe.browser import first
from observe.scenes import NO_SUCH_MODEL, answer, one_upstream, under_way
from observe.watching import watching

from streamkeel.lab.client import question
from streamkeel.lab.upstream import in_turn

pytestmark = pytest.mark.system
QUICK = answer(pace=0)
ENDLESS = answer("stall", after=9, pace=0)
OPEN = ".request[open]"
SELECTED = "getSelection().toString()"


async def send_refused(rig, count):
    for _ in range(count):
        await rig.send(b"{")


@pytest.mark.parametrize("width", [1200, 360])
async def test_an_open_row_stays_put_as_the_page_above_it_grows_and_shrinks(tab, width):
    script = in_turn(QUICK, NO_SUCH_MODEL, QUICK, NO_SUCH_MODEL, NO_SUCH_MODEL, QUICK)
    async with watching(tab, one_upstream(), script, width=width) as rig:
        await rig.send(question(model="good"))
        await rig.send(question(model="a"))
        await tab.until_texts("#recent .model", "a", "good")
        await tab.click("#recent .request:last-child summary")
        place = pytest.approx(await tab.top_of(OPEN), abs=1)
        for models, at_fault in (("a", ""), ("bc", "cb"), ("bc", "")):
            for model in models:
                await rig.send(question(model=model))
            await tab.until_texts(".faults .model", *at_fault)
            assert await tab.top_of(OPEN) == place

        await send_refused(rig, 40)
        await tab.until_texts(".ended", "47")
        assert await tab.top_of(OPEN) == place
        assert await tab.texts(f"{OPEN} .model") == ["good"]
        assert await tab.texts("#waiting") == ["Show 30 newer requests"]
        await tab.click("#waiting")
        await tab.until_texts("#recent .badge", *["refused"] * 30)


async def test_a_live_row_keeps_its_selection_and_stays_open_when_it_ends(tab):
    async with watching(tab, one_upstream(), ENDLESS) as rig:
        async with under_way(rig, question()):
            await tab.click("#live summary")
            [request_id] = rig.gateway.monitor.live
            await tab.until_texts(".id", request_id)
            await tab.value(f"getSelection().selectAllChildren({first('.id')})")
            place = pytest.approx(await tab.top_of(OPEN), abs=1)
            [seconds] = await tab.texts(".seconds")
            await tab.until(f"{first('.seconds')}.innerText != '{seconds}'")
            assert await tab.value(SELECTED) == request_id
        await tab.until_texts(f"{OPEN} .badge", "client left")
        assert await tab.value(SELECTED) == request_id
        assert await tab.top_of(OPEN) == place

        await tab.click(f"{OPEN} summary")
        await tab.until_texts("#recent .badge", "client left")
        assert await tab.texts("#live .request") == []
        assert await tab.value("document.activeElement.tagName") == "SUMMARY"


async def test_a_held_row_whose_end_was_missed_is_not_said_to_run(tab, monkeypatch):
    fresh_seconds = "streamkeel.observe.snapshot.FRESH_SECONDS"
    async with watching(tab, one_upstream(), ENDLESS) as rig:
        async with under_way(rig, question()):
            await tab.click("#live summary")
            monkeypatch.setattr(fresh_seconds, 3600)  # so that none shows the end
        await send_refused(rig, 40)
        monkeypatch.setattr(fresh_seconds, 0)
        await tab.until_texts(f"{OPEN} .badge", "no news")


async def test_pause_is_in_reach_at_the_foot_of_the_page_and_the_id_is_copied(tab):
    async with watching(tab, one_upstream(), QUICK) as rig:
        await rig.send(question())
        request_id = rig.trace.id
        await send_refused(rig, 25)
        await tab.until_texts(".ended", "26")
        await tab.click("#recent .request:last-child summary")
        assert await tab.value("scrollY") > 500
        assert 0 <= await tab.top_of("#pause") < 50

        await tab.until_shown(request_id)
        await tab.click(f"{OPEN} .copy")
        await tab.until_texts(f"{OPEN} .copy", "Copied")
        await tab.call("Browser.grantPermissions", permissions=["clipboardReadWrite"])
        assert await tab.value("navigator.clipboard.readText()") == request_id
