"""Each client protocol's caller, by the name of its frontend."""

from streamkeel.lab.callers.base import Caller
from streamkeel.lab.callers.chat import CHAT_CALLER
from streamkeel.lab.callers.gemini import GEMINI_CALLER
from streamkeel.lab.callers.messages import MESSAGES_CALLER
from streamkeel.lab.callers.responses import RESPONSES_CALLER

CALLERS: dict[str, Caller] = {
    "anthropic": MESSAGES_CALLER,
    "gemini": GEMINI_CALLER,
    "openai": CHAT_CALLER,
    "responses": RESPONSES_CALLER,
}
