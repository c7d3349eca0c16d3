"""HTTP requests to one configured endpoint. Importing this module loads httpx2."""

import asyncio
import contextlib
import ipaddress
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

import httpx2
import msgspec

from senpid import __version__
from senpid.agent.host import TurnFailure
from senpid.agent.model.api import Api, Reader
from senpid.agent.model.chat import ChatApi
from senpid.agent.model.failures import TABLE, Transient, refusal, stream_error
from senpid.agent.model.key import headers_from_environment, read_key
from senpid.agent.model.messages import MessagesApi
from senpid.agent.model.reply import Reply
from senpid.agent.model.responses import ResponsesApi
from senpid.agent.model.sse import MAX_EVENT_BYTES, EventSplitter
from senpid.instance.agent_config import ModelConfig
from senpid.protocol.types import Json

_APIS: dict[str, Api] = {"chat": ChatApi(), "responses": ResponsesApi(), "messages": MessagesApi()}
_USER_AGENT = f"senpid/{__version__}"
_CONNECT_SECONDS = 30.0
_LINGER_SECONDS = 0.25  # for the end of the body after the last event, which keeps the connection reusable
_MAX_ERROR_BYTES = 64 * 1024
_MAX_ERROR_CHARS = 1000
_MIN_SECRET_CHARS = 8  # of a header's value. A shorter one is a flag or a name.
_UNREACHABLE_HINT = f"is the model server running, and is base_url in {TABLE} right?"
_WRONG_API_HINT = f"check base_url and api in {TABLE}"


class ModelClient:
    """It alone has the key and headers of its table, and sends them to that table's server only."""

    def __init__(self, config: ModelConfig, config_file: Path, table: str | None = None) -> None:
        self.api = _APIS[config.api]
        self.table = TABLE if table is None else f"[models.{table}]"
        self._config, self._config_file = config, config_file
        self._secrets: set[str] = set()
        self._timeout = httpx2.Timeout(config.idle_timeout_sec, connect=_CONNECT_SECONDS).as_dict()
        try:
            base = httpx2.URL(config.base_url or "")
            self.host, self.base_path = base.host, base.path.rstrip("/")
            self._url = base.copy_with(path=self.base_path + self.api.path)
            self._http = httpx2.AsyncClient(
                # Loading the CA store is slow, and plain HTTP has no use for it.
                verify=httpx2.create_ssl_context()
                if base.scheme == "https"
                else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                trust_env=not _is_loopback(base.host),  # a local model's key and prompts never go to a proxy
                follow_redirects=False,
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=60),
            )
        except (httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
            hint = f"check base_url in {self.table}, and the proxy and CA variables"
            raise TurnFailure("other", f"cannot set up the model's connection: {error}", hint) from None
        self.endpoint = str(self._url.copy_with(query=None))

    async def close(self) -> None:
        await self._http.aclose()

    async def fetch(self, path: str, seconds: float, body: Json | None = None) -> bytes | None:
        """GET a path on the same server, or POST `body` to it. None if it has no such thing."""
        url = self._url.copy_with(path=path)
        content = None if body is None else msgspec.json.encode(body)
        try:
            async with (
                asyncio.timeout(seconds),
                self._send(url, content, "application/json") as response,
            ):
                data = await _body(response, MAX_EVENT_BYTES if response.is_success else _MAX_ERROR_BYTES)
        except (httpx2.RequestError, OSError) as error:
            message = f"cannot reach {url.copy_with(query=None)}: {str(error) or type(error).__name__}"
            raise self._made_safe(TurnFailure("httpConnectionFailed", message, _UNREACHABLE_HINT)) from None
        if response.status_code in (404, 405, 501):
            return None
        if not response.is_success:
            raise self._made_safe(refusal(response.status_code, data.decode(errors="replace"), response.headers))
        return data

    async def stream(self, body: bytes, reply: Reply) -> None:
        """Send one request, and read its whole answer into `reply`. Raises TurnFailure."""
        try:
            await self._stream(body, self.api.reader(reply), reply)
        except TurnFailure as failure:
            raise self._made_safe(failure) from None

    async def _stream(self, body: bytes, reader: Reader, reply: Reply) -> None:
        answered = False
        why = "it closed the stream"
        try:
            async with self._send(self._url, body, "text/event-stream") as response:
                answered = True
                kind = response.headers.get("content-type", "").lower()
                if not response.is_success:
                    text = (await _body(response, _MAX_ERROR_BYTES)).decode(errors="replace")
                    raise refusal(response.status_code, text, response.headers)
                if kind.startswith(("application/json", "text/html")):
                    self._read_whole(await _body(response, MAX_EVENT_BYTES), kind, reader, reply)
                else:
                    await _read_events(response, reader, reply)
        except (ValueError, RecursionError) as error:
            message = f"{self.endpoint} sent an event that cannot be read: {error}"
            raise TurnFailure("other", message, _WRONG_API_HINT) from None
        except httpx2.ReadTimeout:
            if not reply.complete:
                message = f"{self.endpoint} sent nothing for {self._config.idle_timeout_sec:g} seconds"
                hint = f"a slow model needs a higher idle_timeout_sec in {TABLE}"
                raise TurnFailure("responseStreamDisconnected", message, hint) from None
        except (httpx2.RequestError, OSError) as error:  # the end of the linger is an OSError too
            why = str(error) or type(error).__name__
        if reply.complete:
            return
        if answered:
            raise Transient("responseStreamDisconnected", f"the reply from {self.endpoint} was cut short: {why}")
        raise Transient("httpConnectionFailed", f"cannot reach {self.endpoint}: {why}", _UNREACHABLE_HINT)

    @contextlib.asynccontextmanager
    async def _send(self, url: httpx2.URL, body: bytes | None, accept: str) -> AsyncIterator[httpx2.Response]:
        """The request is built here, since `AsyncClient.stream` spends time on merging defaults and cookies."""
        headers = {"user-agent": _USER_AGENT, "accept": accept, "content-type": "application/json"} | self._headers()
        method, extensions = "POST" if body else "GET", {"timeout": self._timeout}
        request = httpx2.Request(method, url, content=body, headers=headers, extensions=extensions)
        response = await self._http.send(request, stream=True)
        try:
            yield response
        finally:
            await response.aclose()

    def _read_whole(self, body: bytes, kind: str, reader: Reader, reply: Reply) -> None:
        if body.startswith((b"data:", b"event:")):
            reader.read(EventSplitter().feed(body + b"\n\n"))
        elif body.lstrip().startswith(b"{"):
            if error := msgspec.json.decode(body).get("error"):
                raise stream_error(error)
            reader.read_whole(body)
        if not reply.complete:
            text = " ".join(body[:_MAX_ERROR_BYTES].decode(errors="replace").split())
            raise TurnFailure(
                "other", f"{self.endpoint} answered with {kind}, not an event stream: {text}", _WRONG_API_HINT
            )

    def _headers(self) -> dict[str, str]:
        config = self._config
        key = read_key(config, self._config_file)
        own = config.http_headers | headers_from_environment(config.env_http_headers)
        self._secrets.update(
            filter(
                None,
                (key, *(word for value in own.values() for word in value.split() if len(word) >= _MIN_SECRET_CHARS)),
            )
        )
        return {name.lower(): value for name, value in (self.api.headers(key) | own).items()}

    def _made_safe(self, failure: TurnFailure) -> TurnFailure:
        """A server may quote the key, and may say far too much."""
        message = failure.message
        for secret in sorted(self._secrets, key=len, reverse=True):
            message = message.replace(secret, "[key]")
        failure.message = "".join(filter(str.isprintable, message[:_MAX_ERROR_CHARS]))
        failure.args = (failure.message,)
        failure.hint = failure.hint and failure.hint.replace(TABLE, self.table)
        return failure


async def _read_events(response: httpx2.Response, reader: Reader, reply: Reply) -> None:
    splitter = EventSplitter()
    async with asyncio.timeout(None) as linger:
        async for chunk in response.aiter_bytes():
            if not reader.ended:
                reader.read(splitter.feed(chunk))
                reply.flush()
                if reader.ended:
                    linger.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)
    if not reader.ended:  # some servers leave out the blank line after their last event
        reader.read([data for data in splitter.feed(b"\n\n") if data.endswith((b"}", b"[DONE]"))])


async def _body(response: httpx2.Response, limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
