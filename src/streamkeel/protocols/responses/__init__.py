"""OpenAI's Responses API, toward clients and toward upstreams."""
