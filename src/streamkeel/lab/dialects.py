"""The dialects that a scripted upstream can speak."""

from typing import Literal

DialectName = Literal["gemini", "anthropic", "openai", "responses"]
