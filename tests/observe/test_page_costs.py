"""What the status page says was spent, and what was mended for nothing."""

import pytest
from observe.scenes import answer, one_upstream
from observe.watching import watching

from streamkeel.lab.client import question
from streamkeel.lab.upstream import in_turn

pytestmark = pytest.mark.system
QUICK = answer(pace=0)
CUT = answer("reset", after=20, pace=0)


async def test_a_resume_counts_as_no_reattach_and_no_ledger_shows_no_spend(tab):
    async with watching(tab, one_upstream(), in_turn(CUT, QUICK)) as rig:
        await rig.send(question())
        await tab.until_texts(".resumes, .reattaches", "1", "0")
        assert "Spent today" not in await tab.value("document.body.innerText")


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
        spend["problem"] = "the disk is full"
        await tab.until_shown("Out of date: the disk is full")
