"""Any program that speaks chat completions, such as OpenAI's SDKs."""

from streamkeel.core.client import Client

CHAT_CLIENT = Client(
    session_headers=(b"x-session-id", b"x-session-affinity"),
    nudged_head_seconds=0,  # it sends no nudges
    last_nudge=0,
    pulse_seconds=30,  # some count only chunks against their time limit
    needs_error_ending=True,  # few programs look at the finish reason
    is_nudge=lambda text: False,
    is_reminder=lambda text, from_system: False,
    announces_file=lambda result: False,
)
