"""The agent: a model, its tools and their sandbox. It knows nothing of the wire."""

from senpid.agent.conversation import Conversation
from senpid.agent.runtime import Agent

__all__ = ["Agent", "Conversation"]
