import json

import pytest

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
