import pytest

from senpid.agent.model import model as asking
from senpid.agent.model.catalog import Models
from senpid.agent.runtime import Agent
from senpid.agent.settings import ThreadSettings
from senpid.instance.agent_config import ModelConfig, Permissions
from tests.agent.harness import Thread


@pytest.fixture
def api():
    return "chat"


@pytest.fixture
def work(scratch):
    (scratch / "work").mkdir()
    return scratch / "work"


@pytest.fixture
def config_file(private_home):
    path = private_home / ".config/senpid/config.toml"
    path.parent.mkdir(parents=True)
    path.write_text("# config-secret\n")
    return path


@pytest.fixture
def state(private_home):
    folder = private_home / ".local/state/senpid"
    (folder / "work").mkdir(parents=True)
    (folder / "token").write_text("token-secret")
    return folder


@pytest.fixture
async def new_thread(model, api, work, config_file, state, monkeypatch):
    """Makes threads. Keywords are thread settings; `config` changes the model's config."""
    monkeypatch.setattr(asking, "FIRST_BACKOFF_SECONDS", 0.001)
    threads = []

    def make(*, config=None, models=None, mcp=None, permissions=None, agent=None, history=(), cwd=work, **settings):
        fields = {"name": "mock-model", "base_url": model.base_url, "api": api} | (config or {})
        permissions = Permissions(**permissions or {})
        agent = agent or Agent(
            Models(ModelConfig(**fields), models or {}),
            mcp or {},
            permissions,
            config_file=config_file,
            empty_folder=state / "empty",
            hidden=[state],
        )
        threads.append(Thread(agent, ThreadSettings(cwd=str(cwd), **settings), history))
        return threads[-1]

    yield make
    for thread in threads:
        await thread.session.close()
        await thread.agent.close()


@pytest.fixture
async def thread(new_thread):
    return new_thread()
