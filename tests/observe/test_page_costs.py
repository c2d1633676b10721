"""What the status page says was spent, and what was mended for nothing."""

import pytest
from ledger.helpers import CLAUDE, booked
from observe.scenes import answer, one_upstream
from observe.watching import serving, watching
from relay.pair import in_order, open_pair

from streamkeel.lab.client import question
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.upstream import in_turn

pytestmark = pytest.mark.system
QUICK = answer(pace=0)
CUT = answer("reset", after=20, pace=0)


async def test_a_resume_counts_as_no_reattach_and_no_ledger_shows_no_spend(tab):
    async with watching(tab, one_upstream(), in_turn(CUT, QUICK)) as rig:
        await rig.send(question())
        await tab.until_texts(".resumes, .reattaches", "1", "0")
        assert "Spent today" not in await tab.value("document.body.innerText")


async def test_a_reattach_shows_apart_from_a_resume(tab):
    cut_link = in_order(Mishap("cut", seconds=0.3))
    async with (
        open_pair("anthropic", answer(pace=0.02), mishaps=cut_link) as pair,
        serving(pair.near) as url,
    ):
        await pair.send(question())
        await tab.visit(url)
        await tab.until_texts(".resumes, .reattaches", "0", "1")
        assert await tab.texts(".why") == ["1 reattach"]
        assert len(await tab.texts(".timeline .reattach")) == 1
        assert await tab.texts(".timeline .attempt") == []
        await tab.click("#recent summary")
        await tab.until_shown("the reply is whole")
        steps = [step.partition(",")[0] for step in await tab.texts(".steps .what")]
        metrics = await pair.send(b"", method="GET", path="/metrics")
    assert steps[-4:-1] == ["text", "reattached at the very byte", "text"]
    assert b"\nstreamkeel_reattaches_total 1.0\n" in metrics.body
    assert b"\nstreamkeel_request_attempts_sum 1.0\n" in metrics.body


async def test_todays_spend_has_the_cost_of_recovery_and_no_price_is_not_zero(
    tab, tmp_path
):
    text = CLAUDE.replace("claude/claude-sonnet-4-5", "claude")
    async with (
        booked(tmp_path / "ledger.db", text, QUICK, CUT, QUICK, keeps=True) as rig,
        serving(rig.gateway) as url,
    ):
        await tab.visit(url)
        await rig.send(question(model="a-model-with-no-price"))
        await tab.until_texts(".cost", "unknown")
        await rig.send(question(model="claude-sonnet-4-5"))
        await tab.until_shown(" + unknown")
        await tab.until(r"/on recovery: ~?\$0\.0*[1-9]/.test(document.body.innerText)")
        assert await tab.texts(".problem") == [""]
        rig.gateway.monitor.ledger.problem = "the disk is full"
        await tab.until_shown("cannot be written: the disk is full")


async def test_spend_shows_in_the_ledgers_own_words(tab):
    spend = {
        "tokens": 123456,
        "cost": "$1.23 + unknown",
        "recovery_tokens": 4100,
        "recovery_cost": "unknown",
        "problem": "",
    }
    async with watching(tab, one_upstream(), QUICK) as rig:
        rig.gateway.monitor.spend_today = lambda: spend
        await tab.until_texts(
            "#spend :is(.cost, .billed, .on-recovery, .problem)",
            *("$1.23 + unknown", "123.5K tokens", "unknown, 4.1K tokens", ""),
        )
        spend = {"cost": "unknown", "recovery_cost": "unknown", "problem": "damaged"}
        await tab.until_texts(
            "#spend :is(.cost, .billed, .on-recovery, .problem)",
            *("unknown", "", "unknown", "The ledger cannot be written: damaged"),
        )
