"""The hosted APIs that `senpid setup` offers."""

from typing import NamedTuple

from senpid.instance.agent_config import ApiName


class Vendor(NamedTuple):
    title: str
    base_url: str
    api: ApiName
    variable: str  # where its own tools look for the key


VENDORS = {
    "anthropic": Vendor("Anthropic", "https://api.anthropic.com/v1", "messages", "ANTHROPIC_API_KEY"),
    "openai": Vendor("OpenAI", "https://api.openai.com/v1", "responses", "OPENAI_API_KEY"),
    "gemini": Vendor("Gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "chat", "GEMINI_API_KEY"),
    "openrouter": Vendor("OpenRouter", "https://openrouter.ai/api/v1", "chat", "OPENROUTER_API_KEY"),
    "deepseek": Vendor("DeepSeek", "https://api.deepseek.com/v1", "chat", "DEEPSEEK_API_KEY"),
    "mistral": Vendor("Mistral", "https://api.mistral.ai/v1", "chat", "MISTRAL_API_KEY"),
    "groq": Vendor("Groq", "https://api.groq.com/openai/v1", "chat", "GROQ_API_KEY"),
    "xai": Vendor("xAI", "https://api.x.ai/v1", "chat", "XAI_API_KEY"),
}

HOSTS = frozenset(vendor.base_url.split("/")[2] for vendor in VENDORS.values())
