"""`setup`, and what `doctor` says of models and MCP servers. Every server that is asked is one that a test started."""

import json
import socket
import sys

import pytest
from click.testing import CliRunner

from senpid.agent.model import vendors
from senpid.instance.config import load_config
from senpid.manage import model_setup
from senpid_cli import setup as setup_command
from tests.agent.imitations import Ollama
from tests.server.conftest import MCP_SERVER
from tests.support.model import Refuse, ScriptedModel


def test_from_no_model_to_a_first_answer_and_a_second_model(senpid, model):
    senpid.configure("# mine\r\n[permissions]\r\nnetwork_access = true")
    assert "senpid setup" in senpid.run("ask", "say hi", check=False).stderr
    assert senpid.json("setup", "--url", model.base_url)["default"]
    assert senpid.run("ask", "say hi").stdout == "hi\n"

    with ScriptedModel() as other:
        flags = ("--url", other.base_url, "--api", "messages", "--key-env", "MY_KEY", "--as", "gpt-4.1")
        assert "--model gpt-4.1" in senpid.run("setup", *flags, env={"MY_KEY": "sk-second"}).stderr
        assert senpid.run("ask", "--thread", "last", "--model", "gpt-4.1", "recall").stdout == "say hi\n"
        assert other.headers[-1]["x-api-key"] == "sk-second"
    text = senpid.instance.config_file.read_bytes()
    assert (
        text.startswith(b"# mine\r\n[permissions]\r\nnetwork_access = true\r\n\r\n[model]\r\n") and b"sk-" not in text
    )


@pytest.fixture
def run(senpid, model, monkeypatch):
    """`setup` in this process, with Ollama's usual port and a vendor both played by scripted models."""
    with ScriptedModel() as vendor, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        monkeypatch.setenv("SENPID_HOME", str(senpid.home))
        for name, (title, _) in model_setup.LOCAL_SERVERS.items():
            monkeypatch.setitem(
                model_setup.LOCAL_SERVERS, name, (title, model.base_url if name == "ollama" else nowhere)
            )
        for name, each in vendors.VENDORS.items():
            monkeypatch.delenv(each.variable, raising=False)
            monkeypatch.setitem(vendors.VENDORS, name, each._replace(base_url=vendor.base_url))
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-vendor")

        def run(*words, typed=None):
            monkeypatch.setattr(setup_command, "_is_terminal", lambda: typed is not None)
            return CliRunner().invoke(setup_command.setup, words, input=typed)

        run.vendor = vendor
        yield run


def test_it_offers_what_it_finds_and_asks_no_vendor_unchosen(run, senpid, model):
    ollama, config_file = Ollama(model), senpid.instance.config_file
    model.pages["/v1/models"]["data"] += [{"id": "nomic-embed-text:latest"}, {"id": "other:7b"}]
    found = json.loads(run("--list", "--json").stdout)
    assert [(each["provider"], each["models"]) for each in found] == [
        ("ollama", ["mock-model", "other:7b"]),
        ("anthropic", None),
    ]
    assert (run().exit_code, run("--provider", "ollama").exit_code, run("--url", "here").exit_code) == (2, 2, 2)
    assert "ollama pull gone" in run("--provider", "ollama", "--model", "gone").stderr
    ollama.capabilities = ["completion"]
    assert "cannot call tools" in run("--provider", "ollama", "--model", "mock-model").stderr
    assert not config_file.exists()

    ollama.capabilities = ["tools"]
    assert "OLLAMA_CONTEXT_LENGTH" in run(typed="\nmock\n1\n").stderr
    assert json.loads(run("--provider", "ollama", "--model", "mock-model", "--json").stdout)["status"] == "unchanged"
    assert run.vendor.connections == [] and config_file.stat().st_mode & 0o777 == 0o600

    assert "--as NAME" in run(typed="2\n").stderr  # the vendor's model has the same name
    assert run("--as", "claude", typed="2\n").exit_code == 0
    config = load_config(config_file)
    assert (config.model.base_url, config.models["claude"].api) == (model.base_url, "messages")
    assert config.models["claude"].api_key_env == "ANTHROPIC_API_KEY"


def test_doctor_checks_the_context_the_tools_and_each_mcp_server(senpid, model):
    Ollama(model)
    with ScriptedModel() as llama, ScriptedModel() as silent:
        silent.inject(Refuse(400, "this model does not support tools"))
        llama.pages = {
            "/v1/models": {"data": [{"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 1024}}]},
            "/props": {"chat_template_caps": {"supports_tools": False}},
        }
        senpid.configure(
            f'[model]\nname = "mock-model"\nbase_url = "{model.base_url}"\ncontext_window = 32768\n'
            f'[models.tiny]\nbase_url = "{llama.base_url}"\nhttp_headers = {{ X-Key = "hush" }}\n{MCP_SERVER}'
            f'[models.silent]\nbase_url = "{silent.base_url}"\n'
            f'[mcp_servers.broken]\ncommand = "{sys.executable}"\nargs = ["-c", "import gone"]\n'
        )
        checks = senpid.json("doctor", check=False)["checks"]
    found = [f"{each['check']} {each['level']}: {each['message']}; {each['fix']}" for each in checks]
    for start, words in [
        ("context warn: mock-model has a context of 4,096 tokens", "OLLAMA_CONTEXT_LENGTH"),
        ("context fail: tiny", "its 17 tools take"),
        ("tools ok: mock-model", "can call"),
        ("tools fail: tiny", "--jinja"),
        ("tools fail: silent", "cannot call"),
        ("mcp ok: t", "10 tools"),
        ("mcp fail: broken", "No module named 'gone'"),
    ]:
        assert any(line.startswith(start) and words in line for line in found), (start, found)
    shown = senpid.run("config", "show").stdout
    assert "models.tiny.http_headers" in shown and "hush" not in shown and model.requests == []
