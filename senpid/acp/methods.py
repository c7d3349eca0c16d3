"""The app-server's methods that work otherwise for an ACP agent, or not at all."""

from collections.abc import Callable
from typing import Any

from senpid.acp import rights
from senpid.acp.catalog import DEFAULT, Catalog
from senpid.acp.options import Choice
from senpid.acp.presets import Program
from senpid.protocol.types import Json
from senpid.server import codex_ui, params
from senpid.server.connection import Call, Outcome
from senpid.server.dispatch import Method
from senpid.server.errors import refusal
from senpid.server.methods.paging import page
from senpid.server.settings import Settings

_LACKING = {
    "thread/fork": "ACP cannot copy a session, so this thread cannot be forked. Start a new one.",
    "thread/revert": "ACP cannot take turns out of a session, so this thread cannot be rewound.",
    "thread/goal/set": "An ACP agent cannot say when a goal is reached, so this thread cannot have one.",
    "review/start": "ACP has no review mode. Ask the agent for a review in a message.",
    "skills/config/write": "An ACP agent's skills are set in its own settings.",
    "skills/extraRoots/set": "An ACP agent's skills are set in its own settings.",
}
_MODEL_KEYS = ("model", "model_reasoning_effort")


class AcpMethods:
    def __init__(self, program: Program, catalog: Catalog, usual: dict[str, Method]) -> None:
        self._program, self._catalog, self._usual = program, catalog, usual

    def table(self) -> dict[str, Method]:
        handlers: dict[str, Callable[[Call, Any], Outcome]] = {
            **dict.fromkeys(_LACKING, _refuse),
            "model/list": self._models,
            "permissionProfile/list": self._modes,
            "thread/compact/start": self._compact,
            "config/read": self._read_config,
            "config/batchWrite": self._write_config,
            "skills/list": lambda call, request: _nothing_in(request, skills=[]),
            "hooks/list": lambda call, request: _nothing_in(request, hooks=[], warnings=[]),
        }
        return self._usual | {name: self._usual[name]._replace(handler=handler) for name, handler in handlers.items()}

    async def _models(self, call: Call, request: params.Paged) -> Json:
        offer = await self._catalog.offer()
        own = Choice(DEFAULT, DEFAULT, f"The model that {self._program.name}'s own settings choose")
        efforts = [{"reasoningEffort": each.id, "description": each.description or each.name} for each in offer.efforts]
        entries = [
            {
                "id": model.id,
                "model": model.id,
                "displayName": model.name or model.id,
                "description": model.description,
                "hidden": False,
                "isDefault": model is own,
                "inputModalities": ["text", "image"] if offer.takes_images else ["text"],
                "defaultReasoningEffort": DEFAULT,
                "supportedReasoningEfforts": efforts,
            }
            for model in (own, *(model for model in offer.models if model.id != DEFAULT))
        ]
        return page(entries, request)

    async def _modes(self, call: Call, request: params.Paged) -> Json:
        """The agent's modes are its permission profiles, beside those of Codex's that are true of it."""
        codex_ui.warn(call.client, codex_ui.CHANGING_PERMISSIONS)
        usual = [":read-only"] * ("read-only" in self._program.preset.setups) + [":danger-full-access"]
        modes = [*(Choice(name, "") for name in usual), *(await self._catalog.offer()).modes]
        entries = [{"id": mode.id, "description": mode.description or None, "allowed": True} for mode in modes]
        return page(entries, request)

    def _compact(self, call: Call, request: params.OfThread) -> Outcome:
        listed = self._catalog.known.commands if self._catalog.known else ()
        if "compact" not in (*self._program.preset.commands, *listed):
            raise refusal(f"{self._program.name} has no /compact command")
        return self._usual[call.method].handler(call, request)

    def _read_config(self, call: Call, request: params.ConfigRead) -> Json:
        reply = self._usual[call.method].handler(call, request)
        assert isinstance(reply, dict)
        config = reply["config"]
        del config["sandbox_workspace_write"]
        if config["sandbox_mode"] == "workspace-write":
            told = rights.reported(Settings(cwd="/", approval=config["approval_policy"]))
            config |= {"sandbox_mode": "danger-full-access", "approval_policy": told.approval}
        return reply

    def _write_config(self, call: Call, request: params.ConfigEdits) -> Outcome:
        """Codex's terminal UI saves each model that is picked. It is told that the agent's settings override that."""
        others = [edit for edit in request.edits if edit.key_path not in _MODEL_KEYS]
        reply = self._usual[call.method].handler(call, params.ConfigEdits(edits=others))
        assert isinstance(reply, dict)
        if not any(edit.key_path == "model" and edit.value != DEFAULT for edit in request.edits):
            return reply
        overridden = {
            "message": f"New threads still start with the model in {self._program.name}'s own settings.",
            "effectiveValue": DEFAULT,
            "overridingLayer": {"name": {"type": "sessionFlags"}, "version": reply["version"]},
        }
        return reply | {"status": "okOverridden", "overriddenMetadata": overridden}


def _refuse(call: Call, request: params.Params) -> Json:
    codex_ui.warn(call.client, _LACKING[call.method])
    raise refusal(_LACKING[call.method])


def _nothing_in(request: params.OfFolders, **lists: list[str]) -> Json:
    """The agent has skills and hooks of its own, but ACP does not list them."""
    return {"data": [{"cwd": cwd, "errors": []} | lists for cwd in request.cwds or ()]}
