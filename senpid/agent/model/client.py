"""Requests to the configured endpoint. Importing this module loads httpx2."""

import asyncio
import email.utils
import ipaddress
import random
import ssl
import time

import httpx2
import msgspec

from senpid import __version__
from senpid.agent.host import Host, TurnFailure
from senpid.agent.model.api import Api, Reader, Request
from senpid.agent.model.chat import ChatApi
from senpid.agent.model.failures import Transient, refusal
from senpid.agent.model.reply import Reply
from senpid.agent.model.responses import ResponsesApi
from senpid.agent.model.sse import EventSplitter
from senpid.agent.model.transcript import Transcript
from senpid.instance.agent_config import ModelConfig

FIRST_BACKOFF_SECONDS = 0.25
MAX_RETRY_SECONDS = 120.0
_CONNECT_SECONDS = 30.0
_LINGER_SECONDS = 0.25  # for the end of the body after the last event, which keeps the connection reusable
_MAX_ERROR_BYTES = 64 * 1024
_MAX_ERROR_CHARS = 1000
_UNREACHABLE_HINT = "is the model server running, and is base_url in [model] right?"


class ModelClient:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._api: Api = ChatApi() if config.api == "chat" else ResponsesApi()
        try:
            base = httpx2.URL(config.base_url or "")
            self._url = base.copy_with(path=base.path.rstrip("/") + self._api.path)
            self._http = httpx2.AsyncClient(
                # Loading the CA store is slow, and plain HTTP has no use for it.
                verify=httpx2.create_ssl_context()
                if base.scheme == "https"
                else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                trust_env=not _is_loopback(base.host),  # a local model's key and prompts never go to a proxy
                follow_redirects=False,
                timeout=httpx2.Timeout(config.idle_timeout_sec, connect=_CONNECT_SECONDS),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=60),
                headers={
                    "User-Agent": f"senpid/{__version__}",
                    "Accept": "text/event-stream",
                    "Content-Type": "application/json",
                },
            )
        except (httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
            hint = "check base_url in [model], and the proxy and CA variables"
            raise TurnFailure("other", f"cannot set up the model's connection: {error}", hint) from None
        self._endpoint = str(self._url.copy_with(query=None))

    async def close(self) -> None:
        await self._http.aclose()

    async def model_names(self, key: str | None, seconds: float) -> list[str] | None:
        """The models that the endpoint lists, which costs no tokens; None if it keeps no list."""
        url = self._url.copy_with(path=self._url.path.removesuffix(self._api.path) + "/models")
        headers = {"Accept": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        try:
            async with asyncio.timeout(seconds):
                response = await self._http.get(url, headers=headers)
        except (httpx2.RequestError, OSError) as error:
            message = f"cannot reach {url.copy_with(query=None)}: {str(error) or type(error).__name__}"
            raise TurnFailure("httpConnectionFailed", message, _UNREACHABLE_HINT) from None
        if not response.is_success and response.status_code not in (404, 405, 501):
            failure = refusal(response.status_code, response.text[:_MAX_ERROR_BYTES])
            _make_safe(failure, key)
            raise failure
        try:
            return [str(model["id"]) for model in response.json()["data"]]
        except (ValueError, LookupError, TypeError):
            return None

    async def ask(self, request: Request, transcript: Transcript, key: str | None, reply: Reply, host: Host) -> None:
        """Stream one answer into `reply`, trying again for as long as none of it has been shown."""
        origin = f"{self._endpoint} {request.model}"
        body = msgspec.json.encode(self._api.body(request, transcript.encoded(self._api, origin)))
        retries = self._config.max_retries
        for attempt in range(1, retries + 2):
            try:
                await self._stream(body, key, self._api.reader(reply, origin), reply)
                return
            except TurnFailure as failure:
                reply.end_item()
                _make_safe(failure, key)
                if not isinstance(failure, Transient) or reply.shown or attempt > retries:
                    raise failure from None
                if (failure.retry_after or 0) > MAX_RETRY_SECONDS:
                    failure.hint = f"it asks to wait {failure.retry_after:.0f} seconds"
                    if failure.cause == "rateLimitExceeded":
                        failure.cause, failure.resets_at = (
                            "usageLimitExceeded",
                            int(time.time() + (failure.retry_after or 0)),
                        )
                    raise failure from None
                host.retrying(failure, attempt, retries)
                reply.forget()
                backoff = min(FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1), 30) * random.uniform(0.8, 1.2)
                await asyncio.sleep(backoff if failure.retry_after is None else failure.retry_after)

    async def _stream(self, body: bytes, key: str | None, reader: Reader, reply: Reply) -> None:
        headers = {"Authorization": f"Bearer {key}"} if key else None
        answered = False
        why = "it closed the stream"
        try:
            async with self._http.stream("POST", self._url, content=body, headers=headers) as response:
                answered = True
                await self._check(response)
                splitter = EventSplitter()
                async with asyncio.timeout(None) as linger:
                    async for chunk in response.aiter_bytes():
                        if not reader.ended:
                            reader.read(splitter.feed(chunk))
                            reply.flush()
                            if reader.ended:
                                linger.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            message = f"{self._endpoint} sent an event that cannot be read: {error}"
            raise TurnFailure("other", message, "check api in [model]") from None
        except httpx2.ReadTimeout:
            if not reader.complete:
                message = f"{self._endpoint} sent nothing for {self._config.idle_timeout_sec:g} seconds"
                raise TurnFailure(
                    "responseStreamDisconnected",
                    message,
                    "a slow model needs a higher idle_timeout_sec in [model]",
                ) from None
        except (httpx2.RequestError, OSError) as error:  # the end of the linger is an OSError too
            why = str(error) or type(error).__name__
        if reader.complete:
            return
        if answered:
            raise Transient("responseStreamDisconnected", f"the reply from {self._endpoint} was cut short: {why}")
        raise Transient("httpConnectionFailed", f"cannot reach {self._endpoint}: {why}", _UNREACHABLE_HINT)

    async def _check(self, response: httpx2.Response) -> None:
        kind = response.headers.get("content-type", "no content type")
        if response.is_success and "text/event-stream" in kind.lower():
            return
        body = b""
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _MAX_ERROR_BYTES:
                break
        text = body.decode(errors="replace")
        if response.is_success:
            message = f"{self._endpoint} answered with {kind}, not an event stream: {' '.join(text.split())}"
            raise TurnFailure("other", message, "check base_url and api in [model]")
        failure = refusal(response.status_code, text)
        if isinstance(failure, Transient):
            failure.retry_after = _seconds_until(response.headers.get("retry-after", ""))
        raise failure


def _make_safe(failure: TurnFailure, key: str | None) -> None:
    """A server may quote the key, and may say far too much."""
    message = failure.message.replace(key, "[key]") if key else failure.message
    failure.message = "".join(filter(str.isprintable, message[:_MAX_ERROR_CHARS]))
    failure.args = (failure.message,)


def _seconds_until(retry_after: str) -> float | None:
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    try:
        return max(0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
