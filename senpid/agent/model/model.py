"""One model at one endpoint: how it is asked, and what has been learnt about it."""

import asyncio
import math
import random
import time

import msgspec
from msgspec.structs import replace

from senpid.agent.history import AssistantEntry, unanswered_from
from senpid.agent.host import Host, TurnFailure
from senpid.agent.model import adjustments as adjust
from senpid.agent.model import context, facts, schemas, vendors
from senpid.agent.model.api import Request
from senpid.agent.model.client import ModelClient
from senpid.agent.model.exchanges import Form
from senpid.agent.model.facts import Facts
from senpid.agent.model.failures import Refusal, Transient
from senpid.agent.model.reply import Reply
from senpid.agent.model.transcript import Transcript
from senpid.instance.agent_config import ModelConfig
from senpid.protocol.overrides import merged

FULL_AT = 0.85  # of the context window; the rest is room for the answer
FIRST_BACKOFF_SECONDS = 0.25
MAX_RETRY_SECONDS = 120.0
_FACTS_SECONDS = 30.0  # a local server may be restarted with another context
_REFUSED_SECONDS = 600.0
# llama.cpp reports a template's complaint as its own fault, and OpenRouter a lack of ability as "not found".
_ADJUSTABLE = ("badRequest", "internalServerError", "modelNotFound", "other")
_MAX_PAUSES = 16
_USUAL_OUTPUT_TOKENS = 8192
_MAX_OUTPUT_TOKENS = 32_000


class Model:
    def __init__(self, config: ModelConfig, client: ModelClient) -> None:
        self.config, self.client = config, client
        self.name = config.name or ""
        self.origin = f"{client.endpoint} {self.name}"
        self.facts = Facts("vendor" if client.host in vendors.HOSTS else "unknown")
        self._facts_expire = 0.0
        self._learning = asyncio.Lock()
        self._cuts_at: int | None = None  # for a server that was caught cutting a prompt
        self._adjustments: frozenset[str] = frozenset()

    @property
    def context_window(self) -> int | None:
        """The config may set less than the server has, but not more."""
        return min(filter(None, (self.config.context_window, self._real_window)), default=None)

    @property
    def _real_window(self) -> int | None:
        return self.facts.context_window or self._cuts_at

    async def learn(self) -> None:
        """Bring `facts` up to date. A server that tells nothing may still answer."""
        if time.monotonic() < self._facts_expire:
            return
        async with self._learning:
            if time.monotonic() < self._facts_expire:
                return
            started = time.monotonic()
            try:
                self.facts = await facts.learn(self.client, self.name)
            except TurnFailure as failure:
                # Soon if the server was just not up yet, but seldom if it refuses, or if finding that out is slow.
                is_down = failure.http_status is None or failure.http_status >= 500
                self._facts_expire = started + (10 * (time.monotonic() - started) if is_down else _REFUSED_SECONDS)
            else:
                may_change = self.facts.server not in ("vendor", "unknown")
                self._facts_expire = time.monotonic() + (_FACTS_SECONDS if may_change else math.inf)

    def is_nearly_full(self, request: Request, transcript: Transcript) -> bool:
        window = self.context_window
        if window is None or transcript.tokens() <= window * FULL_AT:
            return False
        # Where the tools and instructions alone nearly fill it, a summary at each step would gain nothing.
        return transcript.tokens() > (window + context.fixed_tokens(request)) / 2

    async def ask(self, request: Request, transcript: Transcript, reply: Reply, host: Host) -> None:
        """Stream one answer into `reply`. Call `check` before using it."""
        request = replace(
            request, model=self.name, temperature=self.config.temperature, max_output_tokens=self._output_limit()
        )
        if transcript.form.origin != self.origin:
            transcript.form = replace(transcript.form, origin=self.origin)
        await self._ask(request, transcript, reply, host)
        for _ in range(_MAX_PAUSES):
            if reply.stop != "paused":
                break
            await self._resume(request, transcript, reply)

    def check(self, request: Request, transcript: Transcript, reply: Reply) -> None:
        """Raises TurnFailure if the context did not hold the prompt and this answer. Else shows what was held back."""
        usage, window, cuts = reply.usage, self._real_window, self._cuts_silently
        problem = "the model's context filled up in the middle of its answer" if reply.stop == "context" else None
        if usage and self.facts.server != "vendor":
            if window and cuts and usage.input_tokens >= window - 1:
                problem = f"the model server cut the prompt to {window:,} tokens"
            elif window and usage.total_tokens >= window - 1 and (reply.stop == "length" or cuts):
                problem = "the model's context filled up before the end of its answer"
            elif not self.facts.context_window and (size := context.cut_to(usage, request, transcript)):
                self._cuts_at, problem = size, f"the model server cut the prompt to {size:,} tokens"
            elif self.facts.server not in ("llama.cpp", "vLLM") and context.is_too_few(usage, request, transcript):
                problem = f"the model server cut the prompt to {usage.input_tokens:,} tokens"
            if self._cuts_at and usage.input_tokens > self._cuts_at:  # it has been given a larger context
                self._cuts_at = problem = None
        if problem:
            raise TurnFailure("contextWindowExceeded", problem)
        reply.release()

    def entry(self, reply: Reply, table: str | None) -> AssistantEntry:
        tokens = reply.usage.total_tokens if reply.usage else 0
        return AssistantEntry(reply.text, tuple(reply.calls), (), tokens, self.origin, tuple(reply.native), table)

    def explain_overflow(self, failure: TurnFailure, request: Request, transcript: Transcript) -> TurnFailure:
        self._facts_expire = 0  # the person may now enlarge the context
        return context.explain(failure, request, transcript, replace(self.facts, context_window=self._real_window))

    @property
    def _cuts_silently(self) -> bool:
        return self.facts.server in context.CUTTING_SERVERS or self._cuts_at is not None

    def _output_limit(self) -> int | None:
        if self.config.max_output_tokens or self.config.api != "messages":  # which alone requires one
            return self.config.max_output_tokens
        limit = min(self.facts.max_output_tokens or _USUAL_OUTPUT_TOKENS, _MAX_OUTPUT_TOKENS)
        return min(limit, self._real_window // 4) if self._real_window else limit

    async def _ask(self, request: Request, transcript: Transcript, reply: Reply, host: Host) -> None:
        """Try again for as long as that may help and none of the answer has been shown."""
        form = replace(transcript.form, adjustments=self._adjustments)
        body = self._body(request, transcript, form)
        await self._guard_against_cuts(request, transcript, form, len(body), reply)
        warnings, attempt = [], 0
        while True:
            try:
                await self.client.stream(body, reply)
                break
            except TurnFailure as failure:
                reply.end_item()
                if reply.shown:
                    raise
                reply.forget()
                if change := self._adjusted(failure, request, transcript, form, body):
                    adjustment, form, body = change
                    if cost := adjust.warning(adjustment):
                        warnings.append(f"{cost}, since {failure.message}")
                else:
                    attempt += 1
                    await self._wait_to_retry(failure, attempt, host)
        transcript.form = form
        self._adjustments |= form.adjustments
        for warning in warnings:
            host.warning(warning)

    async def _resume(self, request: Request, transcript: Transcript, reply: Reply) -> None:
        """The server paused a long turn, and goes on when it is sent what it has said so far."""
        api = self.client.api
        reply.end_item()
        so_far = msgspec.json.encode(api.assistant(self.entry(reply, None), self._adjustments))[1:-1]
        reply.complete = False
        await self.client.stream(self._body(request, transcript, transcript.form, b",", so_far), reply)

    def _body(self, request: Request, transcript: Transcript, form: Form, *more: bytes) -> bytes:
        api = self.client.api
        body = api.body(_as_adjusted(request, form.adjustments), (*transcript.encoded(api, form), *more))
        return msgspec.json.encode(merged(body, self.config.extra_body) if self.config.extra_body else body)

    def _adjusted(
        self, failure: TurnFailure, request: Request, transcript: Transcript, form: Form, body: bytes
    ) -> tuple[str, Form, bytes] | None:
        """The first change that the refusal asks for and that alters the request, with the new form and body."""
        if not isinstance(failure, Refusal) or failure.cause not in _ADJUSTABLE or (failure.http_status or 0) > 500:
            return None
        offered = [tool.name for tool in _as_adjusted(request, form.adjustments).tools]
        for adjustment in adjust.asked_for(failure.clues, offered, request.effort):
            if adjustment == adjust.WITHOUT_IMAGES:  # without an image of the person's, their question makes no sense
                changed = replace(form, without_images=unanswered_from(transcript.entries))
            elif adjustment in (adjust.WITHOUT_REASONING, adjust.CALLS_AS_TEXT):
                changed = replace(form, **{adjustment: len(transcript.entries)})
            else:
                changed = replace(form, adjustments=form.adjustments | {adjustment})
            if changed != form and (new_body := self._body(request, transcript, changed)) != body:
                return adjustment, changed, new_body
        return None

    async def _wait_to_retry(self, failure: TurnFailure, attempt: int, host: Host) -> None:
        """Raises the failure if it is final."""
        if not isinstance(failure, Transient):
            raise failure
        if (failure.retry_after or 0) > MAX_RETRY_SECONDS:
            failure.hint = f"it asks to wait {failure.retry_after:.0f} seconds"
            if failure.cause == "rateLimitExceeded":
                failure.cause = "usageLimitExceeded"
            raise failure
        if attempt > self.config.max_retries:
            raise failure
        host.retrying(failure, attempt, self.config.max_retries)
        backoff = min(FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1), 30) * random.uniform(0.8, 1.2)
        await asyncio.sleep(backoff if failure.retry_after is None else failure.retry_after)

    async def _guard_against_cuts(
        self, request: Request, transcript: Transcript, form: Form, size: int, reply: Reply
    ) -> None:
        """Raises TurnFailure if the prompt is known not to fit, and holds the reply back if it may not."""
        if not self._cuts_silently or self.name.endswith("cloud"):  # Ollama only passes those on
            return
        fits = None
        if self.facts.server == "Ollama":
            self.facts = replace(self.facts, context_window=await facts.ollama_window(self.client, self.name))
            if size >= (self.facts.context_window or 0):  # no token is shorter than a byte
                asked = _as_adjusted(request, form.adjustments)
                fits = await context.fits_in_ollama(
                    self.client, asked, transcript.entries, form, self.config.idle_timeout_sec
                )
            if not self.facts.context_window:  # that has loaded the model
                self.facts = replace(self.facts, context_window=await facts.ollama_window(self.client, self.name))
        if fits is False:
            raise TurnFailure("contextWindowExceeded", "the prompt was not sent, since Ollama would cut it")
        likely = transcript.tokens(context.fixed_tokens(request))
        if fits is None and likely * 2 > (self._real_window or 0):
            reply.hold()


def _as_adjusted(request: Request, made: frozenset[str]) -> Request:
    """With the changes that are the same in every API."""
    if not made:
        return request
    tools = [tool for tool in request.tools if adjust.NO_TOOL + tool.name not in made]
    if adjust.PLAIN_SCHEMAS in made:
        tools = [replace(t, parameters=schemas.plain(t.parameters)) if t.name.startswith("mcp__") else t for t in tools]
    return replace(
        request,
        adjustments=made,
        tools=tools,
        effort=None if f"{adjust.NO_EFFORT}{request.effort}" in made else request.effort,
        summary=None if adjust.NO_SUMMARY in made else request.summary,
        temperature=None if adjust.NO_TEMPERATURE in made else request.temperature,
    )
