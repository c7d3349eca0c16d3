"""Opening, copying, reverting and closing threads."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from senpid import __version__
from senpid.agent.runtime import Agent
from senpid.agent.settings import ReadOnly
from senpid.protocol.types import Json
from senpid.server import codex_ui, defaults, params, thread_config, wire
from senpid.server.approvals import Approvals
from senpid.server.connection import Call, Outcome, notify
from senpid.server.engines import SettingsChange
from senpid.server.errors import invalid, not_stored, refusal, unsupported
from senpid.server.ids import now_us
from senpid.server.loaded import Threads
from senpid.server.methods.history import turns_window
from senpid.server.preferences import Preferences
from senpid.server.replies import ThreadReply
from senpid.server.settings import PROVIDER, Settings, leaving_model
from senpid.server.store import history, maintenance, threads
from senpid.server.store.database import Database, StoreError
from senpid.server.store.paging import cursor_at
from senpid.server.store.threads import Facts, Record
from senpid.server.thread import Thread, read_context


class ThreadMethods:
    def __init__(
        self,
        threads: Threads,
        database: Database,
        agent: Agent,
        approvals: Approvals,
        preferences: Preferences,
        cwd: str,
        originator: Callable[[], str | None],
    ) -> None:
        self._threads, self._database, self._agent, self._approvals = threads, database, agent, approvals
        self._preferences, self._cwd, self._originator = preferences, cwd, originator

    def _opened(self, call: Call, thread: Thread, reply: ThreadReply, **more: object) -> bytearray:
        agent, engines = self._agent, self._threads.engines
        thread.subscribe(call.client)
        result = wire.opening_settings(engines.reported(thread.settings), agent.models) | more
        instructions = agent.guidance.instructions(thread.settings.cwd) if engines.uses_guidance else ()
        result["instructionSources"] = [file.path for file in instructions if file.text]
        return reply.finish(thread.to_wire(), result)

    def _started(self, call: Call, thread: Thread, reply: ThreadReply) -> bytearray:
        self._threads.admit(thread)
        thread.warm_up()
        call.announce("thread/started", {"thread": thread.to_wire()})
        return self._opened(call, thread, reply)

    def _settings(self, call: Call, before: Settings | None, request: params.ThreadOverrides) -> Settings:
        settings = before or defaults.for_new_thread(self._cwd, self._threads.defaults)
        settings = leaving_model(settings, request.model, self._agent.models)
        settings = thread_config.for_thread(settings, request, self._agent.mcp.configs)
        return self._threads.engines.accept(SettingsChange(call, request, before, settings))

    def _names_a_file(self, request: params.ThreadResume | params.ThreadFork) -> bool:
        """A client may send back the path that it was given."""
        return request.path not in (None, "", self._database.placeholders.path(request.thread_id))

    def _facts(self, request: params.ThreadStart) -> Facts:
        return Facts(self._originator() or "senpid", __version__, thread_source=request.thread_source)

    def start(self, call: Call, request: params.ThreadStart) -> bytearray:
        settings = self._settings(call, None, request)
        thread = self._threads.create(settings, self._facts(request), bool(request.ephemeral))
        thread.context = []
        _take_environment(thread, request)
        if codex_ui.is_ui(call.client) and self._is_read_only_though_trusted(thread):
            call.afterwards(lambda: codex_ui.warn(call.client, codex_ui.READ_ONLY))
        return self._started(call, thread, ThreadReply(call.id))

    def _is_read_only_though_trusted(self, thread: Thread) -> bool:
        """Codex's terminal UI picks the sandbox by its own config, which does not hold the trust that it gave us."""
        settings = thread.settings
        if not thread.record.key or not isinstance(settings.sandbox, ReadOnly):
            return False
        return self._threads.defaults.mode != "read-only" and self._preferences.read().trusts(settings.cwd)

    def _loaded(self, call: Call, request: params.ThreadResume) -> Thread:
        held = self._threads
        with held.claimed(request.thread_id) as record:
            _check_not_archived(record)
            if record.id not in held.loaded:
                thread = held.load(record, self._settings(call, held.settings(record), request))
            else:
                thread = held.get(record.id)
                thread.watch_idleness()  # afresh, or it could unload while its history is read
                thread.change(self._settings(call, thread.settings, request))
        _take_environment(thread, request)
        thread.warm_up()
        return thread

    def resume(self, call: Call, request: params.ThreadResume) -> Outcome:
        if self._names_a_file(request) or request.history is not None:
            raise unsupported("`path` or `history`: resume by threadId")
        page = request.initial_turns_page
        window = page and turns_window(page)
        with_usage = not (request.exclude_turns and request.thread_id in self._threads.loaded)
        thread = self._loaded(call, request)
        reply = ThreadReply(call.id)

        def rejoin(unread_from: int) -> bytearray:
            """The rest of the history and the subscription, in one step: no event falls between them."""
            if self._threads.get(thread.id) is not thread:
                raise not_stored(thread.id)
            read, reader = self._database.read_now, self._threads.history(thread.record)
            if not request.exclude_turns:
                read(reply.add_turns, reader, unread_from)
            call.afterwards(lambda: self._catch_up(call, thread, with_usage))
            return self._opened(
                call,
                thread,
                reply,
                collaborationMode=wire.collaboration_mode(thread.settings, self._agent.models),
                initialTurnsPage=page and read(reader.turns_page, window, page.items_view or "summary"),
                **self._backwards_cursors(thread),
            )

        async def with_history() -> bytearray:
            reader = self._threads.history(thread.record)
            await self._database.read(reply.add_turns, reader, 0, reader.live_from - 1)
            return rejoin(reader.live_from)

        return rejoin(0) if request.exclude_turns or not thread.turn_count else with_history()

    def _backwards_cursors(self, thread: Thread) -> Json:
        key = thread.record.key
        last_item = self._database.read_now(history.last_item, key)
        return {
            "turnsBackwardsCursor": cursor_at("turns", (key, thread.turn_count)) if thread.turn_count else None,
            "itemsBackwardsCursor": last_item and cursor_at("items", last_item),
        }

    def _tell_usage(self, call: Call, thread: Thread) -> None:
        if usage := thread.turn.usage_so_far() if thread.turn else thread.usage:
            counts = wire.token_usage(usage, thread.settings, self._agent.models)
            notify([call.client], "thread/tokenUsage/updated", {"threadId": thread.id} | counts)

    def _catch_up(self, call: Call, thread: Thread, with_usage: bool) -> None:
        about = {"threadId": thread.id}
        if with_usage:
            self._tell_usage(call, thread)
        if thread.goal:
            call.announce("thread/goal/updated", {**about, "turnId": None, "goal": thread.goal})
        else:
            call.announce("thread/goal/cleared", about)
        call.afterwards(lambda: self._approvals.ask_again(thread, call.client))
        call.afterwards(thread.go_on)

    def _last_forked_turn(self, source: Record, request: params.ThreadFork) -> int:
        """A turn that is still running is never copied."""
        database = self._database
        finished = self._threads.history(source).live_from - 1
        if request.last_turn_id and request.before_turn_id:
            raise invalid("`beforeTurnId` cannot be combined with `lastTurnId`")
        turn_id = request.last_turn_id or request.before_turn_id
        if turn_id is None:
            return finished
        turn = database.read_now(history.find_turn, source.key, turn_id)
        if turn is None:
            raise refusal(f"turn not found: {turn_id}")
        if request.last_turn_id and turn.seq > finished:
            raise refusal(f"lastTurnId '{turn_id}' identifies an in-progress turn")
        return turn.seq if request.last_turn_id else turn.seq - 1

    def _usage_up_to(self, source: Record, last: int) -> wire.Usage | None:
        """Only a thread's latest count is kept, so a fork from an earlier turn counts from nothing."""
        usage = self._threads.state(source, "usage", wire.Usage)
        turn = self._database.read_now(history.find_turn, source.key, usage.turn_id) if usage else None
        return usage if turn and turn.seq <= last else None

    async def fork(self, call: Call, request: params.ThreadFork) -> bytearray:
        if self._names_a_file(request):
            raise unsupported("`path`: fork by threadId")
        if codex_ui.is_ui(call.client) and request.model_provider not in (None, PROVIDER):
            request.model_provider = request.model = None  # for /cd and /worktree, it names those of its own config
        source = self._threads.stored(request.thread_id)
        _check_not_archived(source)
        settings = self._settings(call, self._threads.settings(source), request)
        last = self._last_forked_turn(source, request)
        preview = source.facts.preview if last else ""
        facts = replace(self._facts(request), forked_from=source.id, name=source.facts.name, preview=preview)
        thread = self._threads.create(settings, facts, bool(request.ephemeral))
        reply = ThreadReply(call.id)
        thread.usage = self._usage_up_to(source, last)
        if parent := self._threads.loaded.get(source.id):
            thread.environment = parent.environment
        _take_environment(thread, request)
        newest = self._database.read_now(history.id_of_turn, source.key, last)
        try:
            if request.ephemeral:
                thread.context = await self._database.read(read_context, source.key, last)
            else:
                await maintenance.copy_history(self._database, source.key, thread.record.key, last)
            if not request.exclude_turns:
                await self._database.read(reply.add_turns, history.History(source.key, last + 1), 0, last)
            self._threads.stored(source.id)  # if it was deleted meanwhile, the copy has holes
            if self._database.read_now(history.id_of_turn, source.key, last) != newest:
                raise refusal(f"thread {source.id} was reverted while it was being forked; try again")
            usage = threads.save_state(thread.record.key, "usage", thread.usage)
            thread.change(settings, replace(thread.record, listed=last > 0), usage)
        except BaseException:
            with suppress(StoreError):
                thread.outbox.commit(threads.mark_deleted(thread.record.key))
            self._threads.release(thread.record)
            raise
        thread.turn_count = last
        if not request.exclude_turns:
            call.afterwards(lambda: self._tell_usage(call, thread))
        return self._started(call, thread, reply)

    def revert(self, call: Call, request: params.ThreadRevert) -> Outcome:
        """Drop a turn and all after it from the history. Files stay as they are."""

        def first_dropped(thread: Thread) -> int:
            if not thread.record.key:
                raise refusal(f"ephemeral threads do not support {call.method}")
            turn = self._database.read_now(history.find_turn, thread.record.key, request.before_turn_id)
            if turn is None:
                raise refusal(f"turn not found: {request.before_turn_id}")
            return turn.seq

        def drop(thread: Thread) -> Json:
            record, last = thread.record, first_dropped(thread) - 1
            thread.session.commands.stop_all()  # their items may be among those that go
            thread.outbox.flush()
            usage = self._usage_up_to(record, last)
            facts = record.facts if last else replace(record.facts, preview="")
            writes = [*history.drop_turns_after(record.key, last), threads.save_state(record.key, "usage", usage)]
            thread.change(thread.settings, replace(record, facts=facts, updated=now_us()), *writes)
            thread.turn_count, thread.usage = last, usage
            thread.drop_engine()
            thread.create_placeholder()
            thread.set_status(wire.IDLE)
            call.announce("thread/reverted", {"threadId": thread.id})
            return {"thread": thread.to_wire()} | self._backwards_cursors(thread)

        thread = self._threads.get(request.thread_id)
        first_dropped(thread)
        if thread.turn:
            thread.turn.interrupt()
        return self._threads.when_free(thread.id, lambda _: False, drop)

    def unsubscribe(self, call: Call, request: params.OfThread) -> Json:
        thread = self._threads.loaded.get(request.thread_id)
        if thread is None:
            return {"status": "notLoaded"}
        return {"status": "unsubscribed" if thread.unsubscribe(call.client) else "notSubscribed"}

    async def _unload(self, thread_id: str) -> None:
        self._threads.stored(thread_id)
        while thread := self._threads.loaded.get(thread_id):
            await thread.stop()
            self._threads.unload(thread)

    async def archive(self, call: Call, request: params.OfThread) -> Json:
        await self._unload(request.thread_id)
        with self._threads.claimed(request.thread_id) as record:
            if record.archived:
                raise not_stored(record.id)
            self._database.write([threads.save(replace(record, archived=True))])
        call.announce("thread/archived", {"threadId": record.id})
        return {}

    def unarchive(self, call: Call, request: params.OfThread) -> Json:
        found = self._threads.find(request.thread_id)
        if found is None or not found.archived:
            raise refusal(f"no archived rollout found for thread id {request.thread_id}")
        with self._threads.claimed(request.thread_id) as record:
            record.archived = False
            self._database.write([threads.save(record)])
        call.announce("thread/unarchived", {"threadId": record.id})
        return {"thread": self._threads.describe(record)}

    async def delete(self, call: Call, request: params.OfThread) -> Json:
        await self._unload(request.thread_id)
        with self._threads.claimed(request.thread_id) as record:
            self._database.write([threads.mark_deleted(record.key)])
        self._database.placeholders.remove(record.id)  # a crash may have left it
        await maintenance.erase(self._database, record.key)
        call.announce("thread/deleted", {"threadId": record.id})
        return {}


def _take_environment(thread: Thread, request: params.ThreadOverrides) -> None:
    if request.senpid_environment is not None:
        thread.environment = request.senpid_environment


def _check_not_archived(record: Record) -> None:
    if record.archived:
        raise refusal(f"session {record.id} is archived. Unarchive it first, with thread/unarchive.")
