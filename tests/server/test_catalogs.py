import json

import pytest

from tests.agent.harness import plant
from tests.server.conftest import MCP_SERVER

pytestmark = pytest.mark.anyio


async def test_catalogs_report_what_is_there_and_no_secret(site):
    skill = site.project / ".agents/skills/tidy/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: tidy\ndescription: Tidies up\n---\nTidy.\n")
    (site.project / "AGENTS.md").write_text("Be brief.\n")
    server = '[mcp_servers.docs]\ncommand = "docs"\nargs = ["hush"]\nenv = { A = "hush" }\nenabled = false\n'
    site.configure(f'api_key_env = "MODEL_KEY"\neffort = "high"\n{server}')
    peer = await (await site.start(MODEL_KEY="hush")).connect()

    async def data(method, key, **params):
        return [entry[key] for entry in (await peer.call(method, params))["data"]]

    assert await data("model/list", "model") == ["mock-model"]
    assert await data("mcpServerStatus/list", "runtimeStatus") == ["disabled"]
    assert await data("permissionProfile/list", "id", cursor="1", limit=1) == [":workspace"]
    assert await data("collaborationMode/list", "mode") == ["plan", "default"]
    assert await data("experimentalFeature/list", "name") == []
    assert await data("remoteControl/client/list", "clientId", environmentId="any") == []
    assert [each["path"] for each in (await data("skills/list", "skills"))[0]] == [str(skill)]
    assert (await peer.call("thread/start"))["instructionSources"] == [str(site.project / "AGENTS.md")]
    assert (await peer.call("config/read", {"includeLayers": True}))["config"]["model_reasoning_effort"] == "high"
    assert await peer.call("configRequirements/read") == {"requirements": None}
    assert (await peer.call("remoteControl/status/read"))["status"] == "disabled"
    assert await peer.call("account/read", {}) == {"account": {"type": "apiKey"}, "requiresOpenaiAuth": False}
    assert "hush" not in json.dumps(peer.frames)
    keyless = await (await site.start()).connect()
    assert (await keyless.call("account/read", {}))["account"] is None


async def test_trust_and_skill_choices_are_kept_apart_from_the_config(site, model):
    site.configure(MCP_SERVER)
    config, (peer, other) = (
        (site.home / "config.toml").read_text(),
        [await (await site.start()).connect() for _ in "ab"],
    )
    skill = plant(site.project / ".agents/skills/ship/SKILL.md", "---\ndescription: Ship it\n---\n")
    trust = {"keyPath": f'projects."{site.project}".trust_level', "value": "trusted", "mergeStrategy": "replace"}

    async def runs_in_project(**params):
        return await other.turn(await other.start_thread(**params), "call mcp__t__cwd") == f"ran: {site.project}"

    widen = trust | {"keyPath": "sandbox_mode", "value": "danger-full-access"}
    assert "[permissions]" in (await peer.refused("config/batchWrite", {"edits": [trust, widen]}))["message"]
    assert not await runs_in_project(config={"projects": {str(site.project): {"trust_level": "trusted"}}})
    await peer.call("config/batchWrite", {"edits": [trust]})
    assert (await other.call("config/read"))["config"]["projects"] == {str(site.project): {"trust_level": "trusted"}}
    assert await runs_in_project() and "Ship it" in model.requests[-1]["instructions"]
    wary = {"projects": {str(site.project): {"trust_level": "untrusted"}}}
    assert not await runs_in_project(config=wary | {"skills.config": [{"name": "ship", "enabled": False}]})
    assert "Ship it" not in model.requests[-1]["instructions"]

    await peer.call("skills/config/write", {"path": str(skill), "enabled": False})
    await peer.call("config/value/write", trust | {"value": None})
    assert not await runs_in_project() and "Ship it" not in model.requests[-1]["instructions"]
    assert (await other.call("skills/list"))["data"][0]["skills"][0]["enabled"] is False
    assert (site.home / "config.toml").read_text() == config

    site.store.with_name("preferences.json").write_text("{")
    assert "preferences.json cannot be read" in (await peer.refused("config/value/write", trust))["message"]
    assert not await runs_in_project()


def test_doctor_names_an_mcp_server_that_cannot_start(senpid, model):
    senpid.use("builtin", model)
    servers = '[mcp_servers.typo]\ncommand = "mcp-sevrer"\n[mcp_servers.off]\ncommand = "gone"\nenabled = false\n'
    senpid.configure(senpid.instance.config_file.read_text() + MCP_SERVER + servers)
    (fault,) = (check for check in senpid.json("doctor", check=False)["checks"] if check["level"] == "fail")
    assert "typo" in fault["message"] and "mcp-sevrer" in fault["message"]
