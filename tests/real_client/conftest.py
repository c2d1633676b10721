from contextlib import contextmanager

import pytest
from dialects.sdk_types import check_gemini, check_openai, check_responses

from rig.claude import VERSIONS, Claude
from rig.processes import serve, upstream
from streamkeel.lab.rig import settings_for

SDK_CHECKS = {"gemini": check_gemini, "openai": check_openai}


@pytest.fixture(params=VERSIONS)
def claude(request, tmp_path):
    return Claude(request.param, tmp_path)


@pytest.fixture
def through_us(tmp_path):
    """Starts `streamkeel serve` before a provider, and then judges what was sent."""

    @contextmanager
    def started(provider, dialect="gemini", more="", rejections=0):
        with (
            upstream(provider) as scripted,
            serve(
                tmp_path / "gateway", settings_for(scripted.url, dialect, more)
            ) as gateway,
        ):
            yield gateway.url
        assert len(provider.rejections) == rejections, provider.rejections
        if dialect in SDK_CHECKS:
            for request in scripted.requests:
                SDK_CHECKS[dialect](request.body)
        for request in scripted.requests:
            is_translated = request.headers.get("user-agent") == "streamkeel"
            if dialect == "responses" and is_translated:
                check_responses(request.body)

    return started
