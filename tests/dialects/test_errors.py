"""Each provider's errors, as the client gets them."""

import json
import logging

import pytest
from dialects.talk import rejects, stream, talk
from plays import DIALECTS, says

from streamkeel.lab.rig import KEY
from streamkeel.lab.upstream import Play, json_play

OVERFLOWS = [
    "prompt is too long: 9000 tokens > 8192 maximum",
    "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
    "Unable to submit request because the input token count is 9000 but model only supports up to 8192.",
    "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
    "Input tokens exceed the configured limit of 8,192 tokens. Your messages resulted in 9,000 tokens.",
    "This endpoint's maximum context length is 8192 tokens. However, you requested about 9000 tokens.",
    "This model's maximum prompt length is 8192 but the request contains 9000 tokens.",
    "Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192",
    "Prompt contains 9000 tokens, too large for model with 8192 maximum context length",
    "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
    "Input length (9000) exceeds model's maximum context length (8192).",
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
    "Your request exceeded model token limit: 8192 (requested: 9000)",
    "prompt token count of 9000 exceeds the limit of 8192",
    'claude-x-20250929: {"error":{"message":"prompt is too long: 9000 tokens > 8192 maximum"}}',
]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("wording", OVERFLOWS)
def test_overflow_gets_the_wording_that_makes_the_client_compact(dialect, wording):
    failed = talk(dialect, rejects(wording))
    assert (failed.seen.status, len(failed.requests)) == (400, 1)
    assert failed.error.startswith("prompt is too long: 9000 tokens > 8192 maximum")


@pytest.mark.parametrize(
    "play",
    [
        rejects("Your input exceeds the context window of this model."),
        rejects("Too big.", code="context_length_exceeded"),
        rejects("Range of input length should be [1, 8192]"),
        rejects("invalid params, context window exceeds limit"),
        rejects("The number of tokens to keep from the initial prompt is greater than the context length"),
        json_play(400, {"error": "prompt too long; exceeded max context length by 808 tokens"}),
        rejects("Provider returned error", metadata={"raw": json.dumps({"message": OVERFLOWS[1]})}),
        rejects("No room.", type="exceed_context_size_error", n_prompt_tokens=9000, n_ctx=8192),
        stream({"error": {"message": OVERFLOWS[3]}}),
    ],
)
def test_overflow_in_other_shapes(play):
    failed = talk("openai", play)
    assert failed.seen.status == 400 and failed.error.startswith("prompt is too long")


def quota(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "36s"}]
    return rejects("You exceeded your current quota.", 429, details=details)


@pytest.mark.parametrize(
    ("play", "status", "cause"),
    [
        (quota("GenerateRequestsPerDayPerProjectPerModel"), 429, "quota is used up"),
        (rejects("Quota exceeded, limit: 0, model: m. Please retry in 3s.", 429), 429, "quota is used up"),
        (rejects("Rate limit exceeded: free-models-per-day", 429), 429, "quota is used up"),
        (rejects("Request too large for gpt-4o on tokens per min (TPM)", 429), 429, "quota is used up"),
        (rejects("Check your plan.", 429, code="insufficient_quota"), 429, "quota is used up"),
        (rejects("Insufficient balance. Please recharge.", 429), 402, "billing"),
        (rejects("Your credit balance is too low"), 402, "billing"),
        (rejects("You have reached your specified API usage limits."), 402, "billing"),
        (json_play(400, [{"error": {"status": "FAILED_PRECONDITION"}}]), 403, "denied"),
        (rejects("Request payload size exceeds the limit: 20971520 bytes."), 413, "too large"),
        (rejects("x/y is not a valid model ID"), None, "no such model"),
        (json_play(404, {"error": "model 'x' not found"}), None, "no such model"),
    ],
)
def test_a_lasting_error_is_not_retried(play, status, cause):
    failed = talk("gemini", play)
    assert (len(failed.requests), failed.seen.headers["x-should-retry"]) == (1, "false")
    assert cause in failed.error and status in (None, failed.seen.status)


def test_a_daily_quota_moves_on_to_the_next_target():
    two = talk("gemini", quota("RequestsPerDay"), says("Fine."), to='gemini-4-neon", "up/gemini-3.8-flash')
    assert (two.seen.text, two.seen.end_time) == ("Fine.", 0)
    assert "gemini-3.8-flash" in two.requests[1].path


@pytest.mark.parametrize(
    ("play", "wait"),
    [
        (quota("GenerateRequestsPerMinutePerProject"), 36),
        (rejects("30 requests per minute. Upgrade for higher daily limits. Try again in 1m6s", 429), 66),
        (rejects(json.dumps({"error": {"details": [{"retryDelay": "41.5s"}]}}), 429), 42),
        (json_play(429, {}, {"retry-after": "50"}), 50),
    ],
)
def test_a_rate_limit_states_its_wait(play, wait):
    failed = talk("openai", play)
    assert (failed.seen.status, failed.seen.headers["retry-after"]) == (429, "15")
    assert f"a wait of {wait} s" in failed.error


@pytest.mark.parametrize(
    "play",
    [
        rejects("Invalid schema for function 'check_invalid_api_key': no."),
        rejects("Invalid value: 'prompt is too long'. Supported values are: 'text'."),
        rejects('Unknown name "thought_signature" in a tool.'),
        rejects("Invalid model output format."),
        rejects("Bad schema for get_temperature."),
        rejects("Bad message.", failed_generation="The API key not valid"),
        rejects(
            "[{'type': 'missing', 'msg': 'Field required', 'input': {'text': 'maximum context length'}}]"
        ),
        json_play(422, {"detail": [{"msg": "Field required", "input": "my credit balance is too low"}]}),
    ],
)
def test_an_error_that_only_quotes_our_words_is_a_plain_bad_request(play):
    failed = talk("openai", play)
    assert len(failed.requests) == 1 and "the upstream rejected the request" in failed.error


def test_googles_bad_key_is_an_authentication_error():
    details = [{"reason": "API_KEY_INVALID"}, {"detail": f"Invalid API key: {KEY}"}]
    failed = talk("gemini", rejects("Bad argument.", details=details))
    assert (failed.seen.status, failed.seen.headers["x-should-retry"]) == (401, "false")
    assert len(failed.requests) == 1 and '"up"' in failed.error and KEY.encode() not in failed.seen.body


ECHO = {"error": {"message": f"Not {KEY}.", "code": 400, "details": {"key": KEY}}}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "play",
    [
        *(json_play(status, ECHO, {"x-echo": f"key={KEY}"}) for status in (400, 401, 403, 429, 500)),
        Play([f"Bad gateway for {KEY}".encode()], status=502),
        stream(ECHO),
        stream({"error": {"message": "x" * 1985 + KEY}}),
    ],
)
def test_an_echoed_key_reaches_no_client_and_no_log(dialect, play, caplog):
    caplog.set_level(logging.DEBUG)
    failed = talk(dialect, play)
    assert KEY in str(failed.requests[0].headers) and failed.seen.status >= 400
    assert KEY[:12] not in f"{failed.seen.body}{failed.seen.headers}{caplog.text}"
