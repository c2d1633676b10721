"""The Anthropic Messages side, with no I/O: requests, history repair and the reply state machine."""
