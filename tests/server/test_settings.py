import json

import pytest

from tests.support.peer import text_input

pytestmark = pytest.mark.anyio

SETTINGS = (
    "model",
    "reasoningEffort",
    "cwd",
    "sandbox",
    "approvalPolicy",
    "activePermissionProfile",
    "runtimeWorkspaceRoots",
)


def tools_of(request):
    return {tool["name"] for tool in request.get("tools", ())}


async def test_a_bare_resume_restores_everything_even_before_the_first_turn(site, model, server, peer):
    config = {
        "shell_environment_policy.set.ONE": "dotted",
        "shell_environment_policy": {"set": {"TWO": "nested"}},
        "sandbox_workspace_write": {"exclude_slash_tmp": True, "writable_roots": [str(site.folder / "home")]},
        "model_reasoning_effort": "low",
    }
    params = {"model": "mine", "approvalPolicy": "never", "permissions": ":workspace", "config": config}
    params |= {"baseInstructions": "Base words.", "developerInstructions": "More words."}
    started = await peer.call("thread/start", params | {"approvalsReviewer": "auto_review"})
    assert (started["approvalsReviewer"], started["sandbox"]["excludeSlashTmp"]) == ("user", True)
    narrowed = await peer.start_thread(sandbox="danger-full-access")
    await peer.turn(narrowed, "say hi", sandboxPolicy={"type": "readOnly"}, approvalPolicy="untrusted")
    await server.kill()

    peer = await (await site.start()).connect()
    thread = started["thread"]["id"]
    resumed = await peer.call("thread/resume", {"threadId": thread, "excludeTurns": True})
    assert [resumed[name] for name in SETTINGS] == [started[name] for name in SETTINGS]
    assert "dotted nested" in await peer.turn(thread, "run echo $ONE $TWO")
    request = model.requests[-1]
    assert (request["model"], request["reasoning"]["effort"]) == ("mine", "low")
    assert all(words in json.dumps(request) for words in ("Base words.", "More words."))
    resumed = await peer.call("thread/resume", {"threadId": narrowed})
    assert (resumed["sandbox"]["type"], resumed["approvalPolicy"]) == ("readOnly", "untrusted")


async def test_the_default_is_workspace_write_with_approvals(site, peer):
    started = await peer.call("thread/start")
    assert (started["sandbox"]["type"], started["sandbox"]["networkAccess"]) == ("workspaceWrite", False)
    assert (started["approvalPolicy"], started["cwd"]) == ("on-request", str(site.project))


async def test_what_cannot_be_honoured_is_refused(peer):
    cases = [
        ({"config": {"permissions.mine.network.enabled": False}}, "permissions"),
        ({"config": {"default_permissions": "mine"}}, "mine"),
        ({"config": {"sandbox_workspace_write.deny_read": ["/etc"]}}, "deny_read"),
        ({"config": {"shell_environment_policy.filters": {}}}, "filters"),
        ({"config": {"shell_environment_policy.set.A=B": "c"}}, "A=B"),
        ({"config": {"sandbox_workspace_write.writable_roots": ["relative"]}}, "relative"),
        ({"config": {"features.network_proxy": True}}, "network_proxy"),
        ({"permissions": "mine"}, "mine"),
        ({"modelProvider": "local"}, "local"),
        ({"environments": [{"environmentId": "remote", "cwd": "/"}]}, "environments"),
        ({"runtimeWorkspaceRoots": []}, "runtimeWorkspaceRoots"),
        ({"cwd": "missing"}, "missing"),
    ]
    for params, named in cases:
        assert named in (await peer.refused("thread/start", params))["message"]
    assert (await peer.call("thread/loaded/list"))["data"] == []
    policy = {"type": "readOnly", "access": {"type": "restricted"}}
    turn = {"threadId": await peer.start_thread(), "input": text_input("hi"), "sandboxPolicy": policy}
    assert "access" in (await peer.refused("turn/start", turn))["message"]


async def test_tools_can_be_switched_off(model, peer):
    await peer.turn(await peer.start_thread(config={"features.shell_tool": False}), "say hi")
    assert "shell" not in tools_of(model.requests[-1])
    assert "read_file" in tools_of(model.requests[-1])
    await peer.turn(await peer.start_thread(environments=[]), "say hi")
    assert tools_of(model.requests[-1]) == set()


async def test_plan_mode_changes_no_file(site, peer):
    thread = await peer.start_thread(sandbox="danger-full-access", approvalPolicy="never")
    for mode in ("plan", "default"):
        await peer.turn(thread, f"write {mode} x", collaborationMode={"mode": mode, "settings": {"model": "m"}})
    assert [file.name for file in site.project.iterdir()] == ["default"]


async def test_a_resume_can_narrow_a_loaded_thread_but_not_under_a_running_turn(peer):
    thread = await peer.start_thread()
    narrow = {"threadId": thread, "sandbox": "read-only"}
    turn = await peer.start_turn(thread, "hold a")
    assert "while a turn is running" in (await peer.refused("thread/resume", narrow))["message"]
    await peer.call("turn/interrupt", {"threadId": thread, "turnId": turn})
    assert (await peer.call("thread/resume", narrow))["sandbox"]["type"] == "readOnly"


async def test_settings_update_changes_this_threads_model_and_effort_only(site, model, server, peer):
    config = (site.home / "config.toml").read_text()
    bystander = await server.connect()
    thread = await peer.start_thread()
    since = len(await peer.settled()) + 1
    await peer.call("thread/settings/update", {"threadId": thread, "model": "other", "effort": "high", "cwd": None})
    assert await peer.order(since) == ["reply", "thread/settings/updated"]
    assert "thread/settings/updated" not in await bystander.order()
    assert "`cwd`" in (await peer.refused("thread/settings/update", {"threadId": thread, "cwd": "/"}))["message"]
    await peer.turn(thread, "say hi")
    await peer.turn(await peer.start_thread(), "say hi")
    assert [request["model"] for request in model.requests] == ["other", "mock-model"]
    assert model.requests[0]["reasoning"]["effort"] == "high"
    assert (site.home / "config.toml").read_text() == config


async def test_the_terminal_ui_gets_no_wider_rights_than_it_states_and_is_told_how_to(site, server):
    ui = await server.connect(name="codex-tui")
    trust = {"keyPath": f'projects."{site.project}".trust_level', "value": "trusted", "mergeStrategy": "replace"}
    await ui.call("config/value/write", trust)
    started = await ui.call("thread/start", {"permissions": ":read-only"})
    assert started["sandbox"]["type"] == "readOnly"
    assert "-s workspace-write" in (await ui.event("warning"))["params"]["message"]

    thread = started["thread"]["id"]
    mode = {"mode": "plan", "settings": {"model": "mock-model"}}
    await ui.turn(thread, "say planning", collaborationMode=mode)
    for wider in ({"collaborationMode": mode | {"mode": "default"}}, {"permissions": ":workspace"}):
        error = await ui.refused("thread/settings/update", {"threadId": thread} | wider)
        assert f"`{next(iter(wider))}`" in error["message"]
