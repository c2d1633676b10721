"""Each fault at every byte of each synthetic stream, through the real server and exchange."""

import pytest
from contract.streams import NAMES, blocks_of, replay_of

from streamkeel.contract import read_upstream
from streamkeel.lab.faults import Fault

IDLE = 4  # one keepalive, then the stall is noticed
STRIDE = 11  # of the sweeps that do not try every byte


def held(result):
    """The blocks that must arrive whole or not at all."""
    return [block for block in blocks_of(result) if block["type"] not in ("text", "thinking")]


def is_complete(replay, fault, at):
    play = replay.play(fault, at)
    return read_upstream(replay.dialect, b"".join(play.steps), play.ending).complete


def some_points(replay):
    return [(f, at) for first, f in enumerate(Fault) for at in range(2 * first, len(replay.body) + 1, STRIDE)]


@pytest.mark.parametrize("stop_reason", ["max_tokens", "end_turn"])
@pytest.mark.parametrize("name", NAMES)
async def test_each_fault_at_every_byte(name, stop_reason, autojump_clock):
    replay = replay_of(name, stop_reason=stop_reason, idle=IDLE)
    whole = held(await replay.run())
    for fault in Fault:
        for at in range(len(replay.body) + 1):
            result, where = await replay.run(fault, at), f"--fault {fault} --cut-at {at}"
            assert result.violations == [], where
            assert (result.trace.outcome == "clean") == is_complete(replay, fault, at), where
            arrived = held(result)
            assert arrived == whole[: len(arrived)], where
            if result.trace.outcome == "cut":
                called = any(block["type"] == "tool_use" for block in arrived)
                assert result.seen.stop_reason == ("tool_use" if called else stop_reason), where


@pytest.mark.parametrize("name", NAMES)
async def test_recovery_gives_the_whole_reply_unless_a_block_could_be_repeated(name, autojump_clock):
    replay = replay_of(name, recover=True, idle=IDLE)
    whole = await replay.run()
    for fault, at in some_points(replay):
        result, where = await replay.run(fault, at), f"--recover --fault {fault} --cut-at {at}"
        assert result.violations == [], where
        arrived = [block for block in held(result) if block["type"] != "redacted_thinking"]
        expected = [block for block in held(whole) if block["type"] != "redacted_thinking"]
        if whole.trace.outcome != "clean" or is_complete(replay, fault, at):
            continue
        if result.trace.outcome == "cut":
            assert arrived and arrived == expected[: len(arrived)], where
        else:
            assert result.trace.outcome == "recovered", where
            assert (result.seen.text, arrived) == (whole.seen.text, expected), where
            assert result.seen.stop_reason == whole.seen.stop_reason, where


@pytest.mark.parametrize("name", NAMES)
async def test_without_streaming_a_failure_is_an_http_error(name, autojump_clock):
    replay = replay_of(name, idle=IDLE)
    for fault, at in some_points(replay):
        result = await replay.judge(replay.play(fault, at), stream=False)
        assert result.violations == [], (fault, at)
        assert (result.seen.status == 200) == is_complete(replay, fault, at), (fault, at)
