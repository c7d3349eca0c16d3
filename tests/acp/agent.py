"""An ACP agent on the official SDK, which does what its prompt says, and can be told to misbehave.

The last block of a prompt is the script, with one step on each line:

    say TEXT        answer TEXT
    update JSON     send that session update
    ask JSON        ask permission for that tool call, and say what was chosen
    state           say its pid, folder, mode, model, earlier prompts and $COLOUR, as JSON
    mode ID         change its mode by itself
    end REASON      end the prompt with that stop reason
    hold            wait to be cancelled
    ignore          wait for ever, cancelled or not
    nap SECONDS     say nothing for that long
    freeze          block its event loop
    print TEXT      write TEXT straight to stdout, with its escapes and SESSION replaced
    child           start a process in a session of its own, and say its pid
    die             exit, with last words
    fail            answer with an error

AGENT_TRAITS holds any of: `forgetful` (no resume), `logged-out`, `stubborn` (it stays in its mode),
`new` (it crashes if it starts beside another before any has opened a session).
Sessions are files in HOME. As in real agents, a mode is lost when the process ends.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import acp
from acp import schema

TRAITS = os.environ.get("AGENT_TRAITS", "").split()
SET_UP = Path.home() / "set-up"
MODES = ("plan", "default", "acceptEdits", "auto")
OPTIONS = ("allow_always", "allow_once", "reject_always", "reject_once")


class PromptEnd(acp.PromptResponse):
    usage: schema.Usage


class Agent:
    def __init__(self):
        self.mode, self.model = "auto", "small"
        self.cancelled = asyncio.Event()

    def on_connect(self, client):
        self.client = client

    async def initialize(self, **_):
        return acp.InitializeResponse(
            protocol_version=1,
            agent_capabilities=schema.AgentCapabilities(load_session="forgetful" not in TRAITS),
            auth_methods=[schema.AuthMethodAgent(id="login", name="Log in", description="Run `agent login`")],
            agent_info=schema.Implementation(name="scripted", version="1.0"),
        )

    def config_options(self):
        values = [{"value": name, "name": name.title()} for name in ("small", "large")]
        model = {"id": "llm", "name": "Model", "category": "model", "type": "select", "options": values}
        return [schema.SessionConfigOptionSelect.model_validate(model | {"currentValue": self.model})]

    def session_state(self):
        modes = [schema.SessionMode(id=mode, name=mode) for mode in MODES]
        state = schema.SessionModeState(current_mode_id=self.mode, available_modes=modes)
        return {"modes": state, "config_options": self.config_options()}

    async def new_session(self, cwd, **_):
        if "logged-out" in TRAITS:
            raise acp.RequestError.auth_required()
        SET_UP.touch()
        self.id, self.cwd, self.prompts = uuid.uuid4().hex, cwd, []
        return acp.NewSessionResponse(session_id=self.id, **self.session_state())

    async def load_session(self, cwd, session_id, **_):
        self.id, self.cwd = session_id, cwd
        if not self.file.exists():
            raise acp.RequestError.resource_not_found(session_id)
        self.prompts = json.loads(self.file.read_text())
        await self.say("replayed")
        return acp.LoadSessionResponse(**self.session_state())

    @property
    def file(self):
        return Path.home() / f"{self.id}.session"

    async def set_session_mode(self, mode_id, **_):
        if "stubborn" in TRAITS:
            await self.update({"sessionUpdate": "current_mode_update", "currentModeId": self.mode})
        else:
            self.mode = mode_id

    async def set_config_option(self, value, **_):
        if value not in ("small", "large"):
            raise acp.RequestError.invalid_params({"details": "no such model"})
        self.model = value
        return acp.SetSessionConfigOptionResponse(config_options=self.config_options())

    async def cancel(self, **_):
        self.cancelled.set()

    async def update(self, update):
        checked = schema.SessionNotification.model_validate({"sessionId": self.id, "update": update})
        await self.client.session_update(self.id, checked.update)

    async def say(self, text):
        await self.update({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})

    async def prompt(self, prompt, **_):
        self.cancelled.clear()
        self.prompts += [getattr(block, "text", block.type) for block in prompt]
        self.file.write_text(json.dumps(self.prompts))
        reason = "end_turn"
        for verb, _, rest in (line.partition(" ") for line in prompt[-1].text.split("\n")):
            reason = await self.step(verb, rest) or reason
        usage = schema.Usage(total_tokens=30, input_tokens=20, output_tokens=6, cached_read_tokens=4)
        return PromptEnd(stop_reason="cancelled" if self.cancelled.is_set() else reason, usage=usage)

    async def step(self, verb, rest):
        match verb:
            case "say":
                await self.say(rest)
            case "update":
                await self.update(json.loads(rest))
            case "ask":
                call = json.loads(rest)
                options = [schema.PermissionOption(option_id=o, name=o, kind=o) for o in call.pop("options", OPTIONS)]
                reply = await self.client.request_permission(self.id, schema.ToolCallUpdate(**call), options)
                await self.say(f"[{getattr(reply.outcome, 'option_id', 'cancelled')}]")
            case "state":
                facts = {name: getattr(self, name) for name in ("mode", "model", "cwd")}
                facts |= {"pid": os.getpid(), "folder": os.getcwd(), "colour": os.environ.get("COLOUR")}
                await self.say(json.dumps(facts | {"earlier": self.prompts[:-1]}))
            case "mode":
                self.mode = rest
                await self.update({"sessionUpdate": "current_mode_update", "currentModeId": rest})
            case "end":
                return rest
            case "hold":
                await self.cancelled.wait()
            case "ignore":
                await asyncio.Event().wait()
            case "nap":
                await asyncio.sleep(float(rest))
            case "freeze":
                time.sleep(600)
            case "print":
                os.write(1, rest.replace("SESSION", self.id).encode().decode("unicode_escape").encode("latin-1"))
            case "child":
                await self.say(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
            case "die":
                print("out of luck, with", os.environ.get("AGENT_API_KEY"), file=sys.stderr, flush=True)
                os._exit(3)
            case "fail":
                raise acp.RequestError.internal_error({"details": "the model is away"})
        return None


if __name__ == "__main__":
    if "new" in TRAITS and not SET_UP.exists():
        SET_UP.with_name("setting-up").mkdir()
    asyncio.run(acp.run_agent(Agent()))
