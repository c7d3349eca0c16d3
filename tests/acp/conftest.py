import pytest

from tests.acp.real_agents import SCRIPTED


@pytest.fixture
def start(senpid):
    """Starts an instance with the scripted agent behind it, as that kind of backend."""

    def start(*flags, kind="acp", traits=""):
        senpid.kind = "builtin"  # so that its frames are checked against Codex's schema
        senpid.env |= {"AGENT_TRAITS": traits, "AGENT_API_KEY": "hush-hush-hush"}
        senpid.start("--backend", kind, *flags, "--", *SCRIPTED)
        return senpid

    return start
