"""Opening and closing threads."""

from contextlib import suppress

from msgspec.structs import replace

from senpid import __version__
from senpid.protocol.envelope import Json
from senpid.server import defaults, overrides, params, wire
from senpid.server.connection import Call, Outcome, notify
from senpid.server.errors import invalid, not_stored, refusal, unsupported
from senpid.server.methods.history import turns_window
from senpid.server.replies import ThreadReply
from senpid.server.store import history, threads, upkeep
from senpid.server.store.database import StoreError
from senpid.server.store.paging import cursor_at
from senpid.server.store.threads import Facts, Record
from senpid.server.thread import Thread, read_context


def _opened(call: Call, thread: Thread, reply: ThreadReply, **more: object) -> bytearray:
    agent = call.app.agent
    thread.subscribe(call.client)
    result = wire.opening_settings(thread.settings, agent.model) | more
    result["instructionSources"] = agent.instruction_files(thread.settings.cwd)
    return reply.finish(thread.to_wire(), result)


def _started(call: Call, thread: Thread, reply: ThreadReply) -> bytearray:
    call.app.threads.admit(thread)
    call.announce("thread/started", {"thread": thread.to_wire()})
    return _opened(call, thread, reply)


def _facts(call: Call, request: params.ThreadStart) -> Facts:
    return Facts(call.app.originator or "senpid", __version__, thread_source=request.thread_source)


def _check_not_archived(record: Record) -> None:
    if record.archived:
        raise refusal(f"session {record.id} is archived. Unarchive it first, with thread/unarchive.")


def start(call: Call, request: params.ThreadStart) -> bytearray:
    settings = defaults.for_new_thread(call.app.cwd, call.app.defaults)
    settings = overrides.for_thread(settings, request, call.app.mcp_servers)
    thread = call.app.threads.create(settings, _facts(call, request), bool(request.ephemeral))
    thread.context = []
    return _started(call, thread, ThreadReply(call.id))


def _loaded(call: Call, request: params.ThreadResume) -> Thread:
    held = call.app.threads
    with held.claimed(request.thread_id) as record:
        _check_not_archived(record)
        if record.id not in held.loaded:
            return held.load(record, overrides.for_thread(held.settings(record), request, call.app.mcp_servers))
    thread = held.get(record.id)
    thread.watch_idleness()  # afresh, or it could unload while its history is read
    thread.change(overrides.for_thread(thread.settings, request, call.app.mcp_servers))
    return thread


def resume(call: Call, request: params.ThreadResume) -> Outcome:
    app = call.app
    if request.path or request.history is not None:
        raise unsupported("`path` or `history`: resume by threadId")
    page = request.initial_turns_page
    window = page and turns_window(page)
    with_usage = not (request.exclude_turns and request.thread_id in app.threads.loaded)
    thread = _loaded(call, request)
    key, reply = thread.record.key, ThreadReply(call.id)

    def rejoin(unread_from: int) -> bytearray:
        """The rest of the history and the subscription, in one step: no event falls between them."""
        if app.threads.get(thread.id) is not thread:
            raise not_stored(thread.id)
        read, reader = app.database.read_now, app.threads.history(thread.record)
        if not request.exclude_turns:
            read(reply.add_turns, reader, unread_from)
        last_item = read(history.last_item, key)
        call.afterwards(lambda: _catch_up(call, thread, with_usage))
        return _opened(
            call,
            thread,
            reply,
            collaborationMode=wire.collaboration_mode(thread.settings, app.agent.model),
            turnsBackwardsCursor=cursor_at("turns", (key, thread.turn_count)) if thread.turn_count else None,
            itemsBackwardsCursor=last_item and cursor_at("items", last_item),
            initialTurnsPage=page and read(reader.turns_page, window, page.items_view or "summary"),
        )

    async def with_history() -> bytearray:
        reader = app.threads.history(thread.record)
        await app.database.read(reply.add_turns, reader, 0, reader.live_from - 1)
        return rejoin(reader.live_from)

    return rejoin(0) if request.exclude_turns or not thread.turn_count else with_history()


def _tell_usage(call: Call, thread: Thread) -> None:
    if usage := thread.turn.usage_so_far() if thread.turn else thread.usage:
        counts = wire.token_usage(usage, call.app.agent.model)
        notify([call.client], "thread/tokenUsage/updated", {"threadId": thread.id} | counts)


def _catch_up(call: Call, thread: Thread, with_usage: bool) -> None:
    app, about = call.app, {"threadId": thread.id}
    if with_usage:
        _tell_usage(call, thread)
    if thread.goal:
        notify(app.clients, "thread/goal/updated", {**about, "turnId": None, "goal": thread.goal})
    else:
        notify(app.clients, "thread/goal/cleared", about)
    app.approvals.ask_again(thread, call.client)
    thread.pursue_goal()


def _last_forked_turn(call: Call, source: Record, request: params.ThreadFork) -> int:
    """A turn that is still running is never copied."""
    database = call.app.database
    finished = call.app.threads.history(source).live_from - 1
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


def _usage_up_to(call: Call, source: Record, last: int) -> wire.Usage | None:
    """Only a thread's latest count is kept, so a fork from an earlier turn counts from nothing."""
    usage = call.app.threads.state(source, "usage", wire.Usage)
    turn = call.app.database.read_now(history.find_turn, source.key, usage.turn_id) if usage else None
    return usage if turn and turn.seq <= last else None


async def fork(call: Call, request: params.ThreadFork) -> bytearray:
    app = call.app
    if request.path:
        raise unsupported("`path`: fork by threadId")
    source = app.threads.stored(request.thread_id)
    _check_not_archived(source)
    settings = overrides.for_thread(app.threads.settings(source), request, app.mcp_servers)
    last = _last_forked_turn(call, source, request)
    preview = source.facts.preview if last else ""
    facts = replace(_facts(call, request), forked_from=source.id, name=source.facts.name, preview=preview)
    thread = app.threads.create(settings, facts, bool(request.ephemeral))
    reply = ThreadReply(call.id)
    thread.usage = _usage_up_to(call, source, last)
    try:
        if request.ephemeral:
            thread.context = await app.database.read(read_context, source.key, last)
        else:
            await upkeep.copy_history(app.database, source.key, thread.record.key, last)
        if not request.exclude_turns:
            await app.database.read(reply.add_turns, history.History(source.key, last + 1), 0, last)
        app.threads.stored(source.id)  # if it was deleted meanwhile, the copy has holes
        usage = threads.save_state(thread.record.key, "usage", thread.usage)
        thread.change(settings, replace(thread.record, listed=last > 0), usage)
    except BaseException:
        with suppress(StoreError):
            thread.outbox.commit(threads.mark_deleted(thread.record.key))
        app.threads.release(thread.record)
        raise
    thread.turn_count = last
    if not request.exclude_turns:
        call.afterwards(lambda: _tell_usage(call, thread))
    return _started(call, thread, reply)


def unsubscribe(call: Call, request: params.OfThread) -> Json:
    thread = call.app.threads.loaded.get(request.thread_id)
    if thread is None:
        return {"status": "notLoaded"}
    return {"status": "unsubscribed" if thread.unsubscribe(call.client) else "notSubscribed"}


async def _unload(call: Call, thread_id: str) -> None:
    call.app.threads.stored(thread_id)
    while thread := call.app.threads.loaded.get(thread_id):
        await thread.stop()
        call.app.threads.unload(thread)


async def archive(call: Call, request: params.OfThread) -> Json:
    await _unload(call, request.thread_id)
    with call.app.threads.claimed(request.thread_id) as record:
        if record.archived:
            raise not_stored(record.id)
        call.app.database.write([threads.save(replace(record, archived=True))])
    call.announce("thread/archived", {"threadId": record.id})
    return {}


def unarchive(call: Call, request: params.OfThread) -> Json:
    found = call.app.threads.find(request.thread_id)
    if found is None or not found.archived:
        raise refusal(f"no archived rollout found for thread id {request.thread_id}")
    with call.app.threads.claimed(request.thread_id) as record:
        record.archived = False
        call.app.database.write([threads.save(record)])
    call.announce("thread/unarchived", {"threadId": record.id})
    return {"thread": call.app.threads.describe(record)}


async def delete(call: Call, request: params.OfThread) -> Json:
    await _unload(call, request.thread_id)
    with call.app.threads.claimed(request.thread_id) as record:
        call.app.database.write([threads.mark_deleted(record.key)])
    await upkeep.erase(call.app.database, record.key)
    call.announce("thread/deleted", {"threadId": record.id})
    return {}
