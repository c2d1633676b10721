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
    keys_have_places: bool = False  # each key's variable goes with one of those
    url_variables: tuple[str, ...] = ()  # with which its tools are pointed elsewhere


_GOOGLE = Preset(own_models="gemini-*", usual_model="gemini-3.8-flash")
_OPENAI = Preset(
    ("OPENAI_API_KEY",), url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE")
)

PRESETS = {
    "gemini": _GOOGLE._replace(
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        url_variables=("GOOGLE_GEMINI_BASE_URL",),
    ),
    "vertex": _GOOGLE._replace(needs_key=False),
    "anthropic": Preset(("ANTHROPIC_API_KEY",), url_variables=("ANTHROPIC_BASE_URL",)),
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
        keys_have_places=True,
    ),
    "bedrock": Preset(
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "https://bedrock-runtime.{place}.amazonaws.com/openai/v1",
        "https://bedrock-runtime.{place}.amazonaws.com/anthropic",
        place="region",
        place_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
    ),
    "ollama": Preset(
        (), "http://127.0.0.1:11434/v1", needs_key=False, url_variables=("OLLAMA_HOST",)
    ),
    "lmstudio": Preset(("LM_API_TOKEN",), "http://127.0.0.1:1234/v1", needs_key=False),
}
