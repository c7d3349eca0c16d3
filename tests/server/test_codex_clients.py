"""Codex's own clients, against the built-in app-server."""

import asyncio

import pytest
from openai_codex import Codex, CodexConfig

from tests.server.conftest import SERVER
from tests.support.codex import CODEX, make_codex_home
from tests.support.terminal import Terminal, needs_terminal
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


async def test_the_official_sdk_runs_resumes_forks_and_interrupts(site):
    config = CodexConfig(launch_args_override=tuple(SERVER), cwd=str(site.project), env=site.env)

    def use_it():
        with Codex(config) as codex:
            assert [model.id for model in codex.models().data] == ["mock-model"]
            thread = codex.thread_start()
            result = thread.run("say one")
            assert (result.final_response, result.usage.total.total_tokens) == ("one", 15)
            assert "from the sandbox" in thread.run("run echo from the sandbox").final_response
        with Codex(config) as codex:
            assert [each.id for each in codex.thread_list().data] == [thread.id]
            resumed = codex.thread_resume(thread.id)
            assert resumed.run("recall").final_response == "say one | run echo from the sandbox"
            assert len(resumed.read(include_turns=True).thread.turns) == 3
            turn = codex.thread_fork(thread.id).turn("hold a")
            turn.interrupt()
            assert turn.run().status.value == "interrupted"

    await asyncio.to_thread(use_it)


@needs_terminal
async def test_the_terminal_ui_approves_interrupts_and_resumes(site, model, server):
    env = site.env | make_codex_home(site.folder / "codex", model.port) | {"TERM": "xterm-256color"}
    rights = ["-s", "workspace-write", "-a", "on-request"]

    def first_visit():
        with Terminal(site.folder, [CODEX, "--remote", server.url, *rights], cwd=site.project, env=env) as ui:
            ui.wait_for("mock-model")
            ui.submit("stream 4")
            ui.wait_for("0 1 2 3")
            ui.submit("escalate echo $((6 * 7))-approved")
            ui.wait_for("Would you like to run")
            ui.press("y")
            ui.wait_for("42-approved", 2)
            ui.submit("hold a")
            wait_until(lambda: site.query("SELECT text FROM fragments"))
            ui.press("Escape")
            ui.wait_for("interrupted")

    def second_visit(url):
        with Terminal(site.folder, [CODEX, "resume", "--last", "--remote", url], cwd=site.project, env=env) as ui:
            ui.wait_for("0 1 2 3")
            ui.wait_for("42-approved")
            ui.submit("recall")
            ui.wait_for("stream 4 | escalate")

    await asyncio.to_thread(first_visit)
    await server.kill()
    await asyncio.to_thread(second_visit, (await site.start()).url)
