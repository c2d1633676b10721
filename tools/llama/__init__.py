"""Tests against a real llama.cpp server on loopback: `python -m tools.llama`."""
