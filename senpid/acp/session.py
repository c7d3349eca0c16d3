"""One agent process and its one session: opening it, setting its options, and prompting it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from msgspec import Raw

from senpid import __version__
from senpid.acp import messages, options
from senpid.acp.connection import Connection, reader
from senpid.acp.messages import Capabilities, PermissionRequest, PromptEnd, SessionState
from senpid.acp.options import Category, Options
from senpid.acp.presets import Program
from senpid.agent.host import TurnFailure
from senpid.agent.text import clip
from senpid.errors import describe
from senpid.protocol.envelope import Envelope, RequestId
from senpid.protocol.errors import RpcError
from senpid.protocol.types import Json

_CANCEL_SECONDS = 5.0
_COMMANDS_SECONDS = 2.0  # an agent lists its commands just after it has opened a session, if it has any
_MAX_ERROR_CHARACTERS = 2000
# senpid offers no files and no terminals: the agent runs on this machine, and has its own.
_CAPABILITIES = {"session": {"compaction": {}, "notices": {}}, "_meta": {"terminal_output_delta": True}}

_read_notification, _read_kind = reader(messages.Notification), reader(messages.UpdateKind)
_read_mode, _read_commands = reader(messages.CurrentMode), reader(messages.Commands)
_read_permission, _read_state = reader(PermissionRequest), reader(SessionState)
_read_retry = reader(messages.RetryNotification)


class Place(NamedTuple):
    """Where and how an agent runs. None of this can change while it does."""

    cwd: str
    environment: Mapping[str, str]
    more_folders: Sequence[str] = ()
    meta: Json | None = None


class Listener(Protocol):
    """Follows one prompt. `respond` takes the id of the chosen option, or None to cancel the request."""

    def update(self, kind: str, update: Raw) -> None: ...

    def mode_changed(self, mode: str) -> None: ...

    def retrying(self, retry: messages.Retry) -> None: ...

    def permission_requested(self, request: PermissionRequest, respond: Callable[[str | None], None]) -> None: ...

    def prompt_cancelled(self) -> None:
        """Cancel every open request for permission, and each later one."""


class AgentSession:
    """Its methods raise TurnFailure. Call `close` whatever happens."""

    def __init__(self, program: Program, place: Place) -> None:
        self.place = place
        self.id = ""  # until it is open
        self.capabilities = Capabilities()
        self.info = messages.Described()
        self.options: Options = {}
        self.commands: list[str] | None = None
        self.connection = Connection(program, self._handle)
        self._program = program
        self._logins: list[messages.Described] = []
        self._listener: Listener | None = None
        self._listed_commands = asyncio.Event()

    @property
    def is_open(self) -> bool:
        return bool(self.id) and not self.connection.process.is_ending

    @property
    def takes_images(self) -> bool:
        return bool(self.capabilities.prompt_capabilities and self.capabilities.prompt_capabilities.image)

    async def start(self) -> None:
        name, place = self._program.name, self.place
        try:
            await self.connection.process.start(self._program.command, place.cwd, place.environment)
        except OSError as error:
            is_folder = error.filename == place.cwd
            hint = (
                "restore that folder, or start a new thread" if is_folder else "reinstall it, and run `senpid doctor`"
            )
            raise TurnFailure("other", f"{name} cannot be started: {describe(error)}", hint) from None
        hello = {"protocolVersion": messages.VERSION, "clientCapabilities": _CAPABILITIES}
        hello["clientInfo"] = {"name": "senpid", "version": __version__}
        try:
            reply = await self.connection.call("initialize", hello, reader(messages.Initialized))
        except RpcError as error:
            raise self._refusal("refused to start", error) from None
        if reply.protocol_version != messages.VERSION:
            versions = f"version {reply.protocol_version} of ACP, and senpid speaks version {messages.VERSION}"
            raise TurnFailure("other", f"{name} speaks {versions}", "use another release of it")
        self.capabilities, self.info = reply.agent_capabilities or Capabilities(), reply.agent_info or self.info
        self._logins = reply.auth_methods or []
        self.connection.ping()

    async def check_login(self) -> None:
        """Only some agents can say. The others refuse to open a session, or refuse its first prompt."""
        if self.capabilities.auth is None or self.capabilities.auth.get("status") is None:
            return
        with suppress(RpcError):
            status = await self.connection.call("auth/status", {}, reader(messages.AuthStatus))
            if status.state == "unauthenticated":
                raise self._refusal("", RpcError(messages.AUTH_REQUIRED, ""))

    async def open(self, session_id: str | None = None) -> None:
        """A new session, or else that one. What `session/load` replays has no listener, and so is not shown."""
        params: Json = {"cwd": self.place.cwd, "mcpServers": []}
        if self.place.meta:
            params["_meta"] = self.place.meta
        if self.place.more_folders and self.capabilities.has("additionalDirectories"):
            params["additionalDirectories"] = self.place.more_folders
        method = "session/new"
        if session_id:
            method = "session/resume" if self.capabilities.has("resume") else "session/load"
            params["sessionId"] = session_id
        try:
            state = await self.connection.call(method, params, self._take_state)
        except RpcError as error:
            if not session_id:
                raise self._refusal("cannot open a session", error) from None
            hint = "if the agent has deleted it, start a new thread"
            raise self._refusal(f"cannot resume its session {session_id}", error, hint) from None
        self.id = session_id or state.session_id
        if not self.id:
            raise TurnFailure("other", f"{self._program.name} opened a session without an id")

    def _take_state(self, result: Raw) -> SessionState:
        state = SessionState() if bytes(result) == b"null" else _read_state(result)
        self.options = options.updated(self.options, state)
        return state

    async def choose(self, category: Category, value: str) -> None:
        """Afterwards `options` has what the agent says is in force, which can be another value."""
        option = self.options[category]
        method, params = option.setter(category, value)
        before, option.current = option.current, value  # in the older way, a reply says nothing
        try:
            await self.connection.call(method, {"sessionId": self.id} | params, self._take_state)
        except RpcError as error:
            option.current = before
            noun = "effort" if category == "thought_level" else category
            hint = f"it offers {clip(', '.join(option.ids), _MAX_ERROR_CHARACTERS)}"
            raise self._refusal(f"refused the {noun} `{value}`", error, hint) from None

    async def has_command(self, name: str | None) -> bool:
        if name is None or name in self._program.preset.commands:
            return name is not None
        with suppress(TimeoutError):
            await asyncio.wait_for(self._listed_commands.wait(), _COMMANDS_SECONDS)
        return name in (self.commands or ())

    async def prompt(self, blocks: Sequence[Json], listener: Listener) -> PromptEnd:
        """If this is cancelled, so is the prompt. An agent that does not obey that soon is ended."""
        self.connection.process.forget_last_words()
        self._listener = listener
        reply = self.connection.request("session/prompt", {"sessionId": self.id, "prompt": blocks}, reader(PromptEnd))
        try:
            return await self.connection.watch(reply)
        except RpcError as error:
            raise self._refusal("failed", error) from None
        except asyncio.CancelledError:
            self.connection.notify("session/cancel", {"sessionId": self.id})
            listener.prompt_cancelled()
            await asyncio.wait([reply], timeout=_CANCEL_SECONDS)
            raise
        finally:
            self._listener = None
            if not reply.done():
                self.connection.fail("did not stop when it was interrupted")

    async def close(self, *, delete: bool = False) -> None:
        """With `delete`, an agent that can is first asked to delete the session."""
        if delete and self.is_open and self.capabilities.has("delete"):
            deleted = self.connection.request("session/delete", {"sessionId": self.id}, bytes)
            await asyncio.wait([deleted], timeout=_CANCEL_SECONDS)
        await asyncio.shield(self.connection.process.end())

    def _refusal(self, what: str, error: RpcError, hint: str | None = None) -> TurnFailure:
        name, safe = self._program.name, self.connection.process.safe
        # Some agents use this code for any error.
        if error.code == messages.AUTH_REQUIRED and (not error.message or "auth" in error.message.lower()):
            ways = "; ".join(way.description or way.name for way in self._logins)
            hint = self._program.preset.login or f"log in with the agent itself{f': {safe(ways)}' if ways else ''}"
            return TurnFailure("unauthorized", f"{name} is not logged in", hint)
        details = error.data.get("details") if isinstance(error.data, dict) else error.data
        words = error.message.removeprefix("Internal error: ") + (f": {details}" if isinstance(details, str) else "")
        return TurnFailure("other", f"{name} {what}: {clip(safe(words), _MAX_ERROR_CHARACTERS)}", hint)

    def _handle(self, message: Envelope) -> bool:
        if message.id is None and message.method == "session/update":
            notification = _read_notification(message.params)
            if self.id in ("", notification.session_id):
                self._update(_read_kind(notification.update).session_update, notification.update)
        elif message.id is not None and message.method == "session/request_permission":
            request, request_id = _read_permission(message.params), message.id
            if self._listener:
                self._listener.permission_requested(request, lambda option: self._respond(request_id, option))
            else:  # between turns there is nobody to ask
                self._respond(request_id, None)
        elif message.id is None and message.method == self._program.preset.retry_notification:
            if self._listener:
                self._listener.retrying(_read_retry(message.params).message)
        else:
            return False
        return True

    def _respond(self, request_id: RequestId, option: str | None) -> None:
        outcome = {"outcome": "cancelled"} if option is None else {"outcome": "selected", "optionId": option}
        self.connection.respond(request_id, result={"outcome": outcome})

    def _update(self, kind: str, update: Raw) -> None:
        if kind == "available_commands_update":
            self.commands = [command.name for command in _read_commands(update).available_commands]
            self._listed_commands.set()
        elif kind in ("current_mode_update", "config_option_update"):
            before = self.mode
            if kind == "config_option_update":
                self._take_state(update)
            elif "mode" in self.options:
                self.options["mode"].current = _read_mode(update).current_mode_id
            if self._listener and self.mode and self.mode != before:
                self._listener.mode_changed(self.mode)
        elif self._listener:
            self._listener.update(kind, update)

    @property
    def mode(self) -> str | None:
        return self.options["mode"].current if "mode" in self.options else None
