"""Every `kind` of upstream: its address, and the variables that people keep for it."""

from typing import NamedTuple


class Preset(NamedTuple):
    """What a `kind` saves a person from writing.

    A kind that has a `url` here is one company's service, in OpenAI's dialect. The
    others are protocols, and each has a provider of its own that knows the address.
    """

    key_variables: tuple[str, ...] = ()  # the first that is set holds the key
    url: str = ""
    claude_url: str = ""  # where it serves Claude, in Anthropic's dialect
    needs_key: bool = True
    # With no routes: the client's models to pass on, and the one for all others.
    own_models: str = "*"
    usual_model: str | None = None
    place: str = ""  # the setting that fills {place} in the addresses
    place_variables: tuple[str, ...] = ()
    url_variable: str = ""  # with which its own tools are pointed elsewhere


_OPENAI = Preset(("OPENAI_API_KEY",), url_variable="OPENAI_BASE_URL")

PRESETS = {
    "gemini": Preset(("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    "vertex": Preset(),
    "anthropic": Preset(("ANTHROPIC_API_KEY",), url_variable="ANTHROPIC_BASE_URL"),
    "openai": _OPENAI,
    "openai-responses": _OPENAI,
    "streamkeel": Preset(),
    "openrouter": Preset(("OPENROUTER_API_KEY",), "https://openrouter.ai/api/v1"),
    "deepseek": Preset(
        ("DEEPSEEK_API_KEY",),
        "https://api.deepseek.com",
        own_models="deepseek-*",
        usual_model="deepseek-v4-pro",
    ),
    "groq": Preset(("GROQ_API_KEY",), "https://api.groq.com/openai/v1"),
    "xai": Preset(
        ("XAI_API_KEY",),
        "https://api.x.ai/v1",
        own_models="grok-*",
        usual_model="grok-4.7",
    ),
    "mistral": Preset(
        ("MISTRAL_API_KEY",),
        "https://api.mistral.ai/v1",
        own_models="*stral-*",
        usual_model="mistral-large-latest",
    ),
    "moonshot": Preset(
        ("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"),
        "https://api.moonshot.ai/v1",
        own_models="kimi-*",
        usual_model="kimi-k3",
    ),
    "zai": Preset(
        ("ZAI_API_KEY",),
        "https://api.z.ai/api/paas/v4",
        own_models="glm-*",
        usual_model="glm-5.3",
    ),
    "azure": Preset(
        ("AZURE_OPENAI_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY", "AZURE_API_KEY"),
        "https://{place}.openai.azure.com/openai/v1",
        "https://{place}.services.ai.azure.com/anthropic",
        place="resource",
        place_variables=(
            "AZURE_OPENAI_ENDPOINT",
            "ANTHROPIC_FOUNDRY_RESOURCE",
            "AZURE_API_BASE",
        ),
    ),
    "bedrock": Preset(
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "https://bedrock-runtime.{place}.amazonaws.com/openai/v1",
        "https://bedrock-runtime.{place}.amazonaws.com/anthropic",
        place="region",
        place_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
    ),
    "ollama": Preset(
        (), "http://127.0.0.1:11434/v1", needs_key=False, url_variable="OLLAMA_HOST"
    ),
    "lmstudio": Preset(("LM_API_TOKEN",), "http://127.0.0.1:1234/v1", needs_key=False),
}
