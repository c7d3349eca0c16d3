import psutil
import pytest

from tests.server.conftest import MCP_SERVER
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


async def used_thread(peer, *scripts, **params):
    thread = await peer.start_thread(**params)
    for script in scripts:
        await peer.turn(thread, script)
    return thread


async def listed(peer, **params):
    return [thread["id"] for thread in (await peer.call("thread/list", params))["data"]]


async def all_pages(peer, method, **params):
    entries, cursor = [], None
    while True:
        page = await peer.call(method, params | {"cursor": cursor})
        entries += page["data"]
        if not (cursor := page["nextCursor"]):
            return entries


async def test_the_life_of_a_thread_is_told_to_everyone_after_the_reply(server, peer):
    bystander = await server.connect()
    thread = await used_thread(peer, "say hi")
    about = {"threadId": thread}

    async def step(method, **params):
        marks = [len(await each.settled()) + 1 for each in (bystander, peer)]
        result = await peer.call(method, about | params)
        order = await peer.order(marks[1])
        assert await bystander.order(marks[0]) == [each for each in order if each != "reply"]
        return result, order

    assert (await step("thread/name/set", name=" Mine "))[1] == ["reply", "thread/name/updated"]
    await step("thread/metadata/update", gitInfo={"branch": "main", "sha": "abc"})
    await step("thread/metadata/update", gitInfo={"sha": None})
    assert (await step("thread/archive"))[1] == ["thread/status/changed", "reply", "thread/archived"]
    assert (await listed(peer), await listed(peer, archived=True)) == ([], [thread])
    assert "is archived" in (await peer.refused("thread/resume", about))["message"]
    restored, order = await step("thread/unarchive")
    assert order == ["reply", "thread/unarchived"]
    assert restored["thread"]["status"] == {"type": "notLoaded"}
    assert restored["thread"]["name"] == "Mine"
    assert restored["thread"]["gitInfo"] == {"branch": "main", "sha": None, "originUrl": None}
    assert (await peer.call("thread/unsubscribe", about))["status"] == "notLoaded"
    assert (await step("thread/delete"))[1] == ["reply", "thread/deleted"]
    assert "no rollout found" in (await peer.refused("thread/resume", about))["message"]
    assert (await peer.call("thread/search", {"searchTerm": "say"}))["data"] == []


async def test_archiving_interrupts_a_running_turn(peer):
    thread = await peer.start_thread()
    turn = await peer.start_turn(thread, "hold a")
    await peer.call("thread/archive", {"threadId": thread})
    assert (await peer.ending(turn))["status"] == "interrupted"
    assert (await peer.call("thread/loaded/list"))["data"] == []


async def test_lists_filter_and_page_both_ways(site, peer):
    threads = [await used_thread(peer, f"say Number {n}") for n in range(4)]
    threads.append(await used_thread(peer, "say elsewhere", cwd=str(site.folder)))
    unused = await peer.start_thread()
    assert [each["id"] for each in await all_pages(peer, "thread/list", limit=2)] == threads[::-1]
    assert await all_pages(peer, "thread/loaded/list", limit=4) == [*threads, unused]
    first = await peer.call("thread/list", {"limit": 2})
    second = await peer.call("thread/list", {"limit": 2, "cursor": first["nextCursor"]})
    assert await listed(peer, cursor=second["backwardsCursor"], sortDirection="asc") == threads[2:]
    await peer.turn(threads[1], "say again")
    assert await listed(peer, sortKey="updated_at", limit=1) == [threads[1]]
    assert await listed(peer, cwd=str(site.folder)) == [threads[4]]
    assert await listed(peer, searchTerm="nUMBER 2") == [threads[2]]
    assert await listed(peer, includedThreadIds=threads[:2], excludedThreadIds=threads[:1]) == [threads[1]]
    assert await listed(peer, sourceKinds=["exec"]) == await listed(peer, parentThreadId=threads[0]) == []


async def test_turns_and_items_page_in_each_view(peer):
    thread = await used_thread(peer, "think one", "say two", "say three")
    full = await peer.history(thread)
    items = [item for turn in full for item in turn["items"]]

    async def turns(**params):
        return await all_pages(peer, "thread/turns/list", threadId=thread, limit=2, **params)

    async def entries(**params):
        return [each["item"] for each in await all_pages(peer, "thread/items/list", threadId=thread, limit=2, **params)]

    assert await turns(itemsView="full", sortDirection="asc") == full
    assert [item["type"] for item in (await turns())[-1]["items"]] == ["userMessage", "agentMessage"]
    assert [turn["items"] for turn in await turns(itemsView="notLoaded")] == [[], [], []]
    assert await entries() == items == [event["item"] for event in peer.events("item/completed")]
    assert await entries(sortDirection="desc", turnId=full[0]["id"]) == full[0]["items"][::-1]
    anchor = {"turnId": full[0]["id"], "cursor": {"type": "item", "itemId": items[1]["id"]}}
    after = await peer.call("thread/items/list", {"threadId": thread} | anchor)
    assert [each["item"] for each in after["data"]] == [items[2]]
    page = {"limit": 1, "itemsView": "full"}
    resumed = await peer.call("thread/resume", {"threadId": thread, "excludeTurns": True, "initialTurnsPage": page})
    assert (resumed["thread"]["turns"], resumed["initialTurnsPage"]["data"]) == ([], full[-1:])
    backwards = {"threadId": thread, "cursor": resumed["itemsBackwardsCursor"], "sortDirection": "desc"}
    assert [each["item"] for each in (await peer.call("thread/items/list", backwards))["data"]] == items[::-1]


async def test_search_is_literal_and_ignores_case_before_and_after_indexing(site, peer):
    wanted = await used_thread(peer, 'say 😀 İ Größe "100%" ΟΔΟΣ größe')
    long = await used_thread(peer, f"say {'x' * 70_000} needle")
    await used_thread(peer, "say grosse 1000 ößxgrö")

    async def check():
        for term, expected in {
            "GRÖßE": [wanted],
            '"100%"': [wanted],
            "οδος": [wanted],
            "😀": [wanted],
            "NEEDLE": [long],
            "1_0": [],
        }.items():
            found = (await peer.call("thread/search", {"searchTerm": term}))["data"]
            assert [hit["thread"]["id"] for hit in found] == expected, term
            assert all(len(hit["snippet"]) < 200 for hit in found)

    await check()
    await until(lambda: site.query("SELECT count(*) FROM messages WHERE indexed") == [(4,)])
    await check()
    hits = await all_pages(peer, "thread/searchOccurrences", threadId=wanted, searchTerm="GRÖßE", limit=1)
    spans = [(hit["snippet"].encode("utf-16-le"), hit["snippetMatchRange"]) for hit in hits]
    assert [text[2 * at["start"] : 2 * at["end"]].decode("utf-16-le") for text, at in spans] == [
        "Größe",
        "größe",
    ] * 2
    turns = await peer.call("thread/turns/list", {"threadId": wanted, "cursor": hits[0]["turnCursor"]})
    assert turns["data"][0]["id"] == hits[0]["turnId"]


async def test_a_fork_has_its_own_copy_of_history_and_input(peer):
    source = await used_thread(peer, "say one", "say two", sandbox="read-only")
    turns = await peer.history(source)
    await peer.start_turn(source, "hold a")
    cases = [({}, 2, "say one | say two"), ({"beforeTurnId": turns[1]["id"]}, 1, "say one")]
    cases.append(({"lastTurnId": turns[0]["id"], "ephemeral": True}, 1, "say one"))
    forks = [await peer.call("thread/fork", {"threadId": source} | params) for params, _, _ in cases]
    await peer.call("thread/delete", {"threadId": source})
    for fork, (_, count, recalled) in zip(forks, cases, strict=True):
        assert (fork["thread"]["forkedFromId"], fork["sandbox"]["type"]) == (source, "readOnly")
        assert fork["thread"]["turns"] == turns[:count]
        assert await peer.turn(fork["thread"]["id"], "recall") == recalled
    assert (await peer.history(forks[0]["thread"]["id"]))[:2] == turns


async def test_an_ephemeral_thread_is_never_stored(site, peer):
    thread = await used_thread(peer, "say secret", ephemeral=True)
    assert await peer.turn(thread, "recall") == "say secret"
    assert "no rollout found" in (await peer.refused("thread/resume", {"threadId": thread}))["message"]
    assert not any(b"secret" in file.read_bytes() for file in site.store.parent.iterdir())


async def test_an_idle_thread_unloads_with_its_processes_and_comes_back_whole(site):
    site.configure(MCP_SERVER + 'cwd = "."\n')
    peer = await (await site.start(SENPID_THREAD_UNLOAD_SECONDS="0.05")).connect()
    assert (await peer.call("config/read"))["config"]["thread_unload_delay_secs"] == 0.05
    thread = await peer.start_thread(sandbox="danger-full-access")
    about = {"threadId": thread}
    answers = [await peer.turn(thread, script) for script in ("call mcp__t__pid", "run sleep 300 & echo $!")]
    processes = [psutil.Process(int(answer.split()[1])) for answer in answers]
    before = await peer.history(thread)
    assert (await peer.call("thread/unsubscribe", about))["status"] == "unsubscribed"
    await peer.event("thread/closed", threadId=thread)
    await until(lambda: all(map(is_gone, processes)))
    assert (await peer.call("thread/queue/list", about))["data"] == []
    assert await peer.call("thread/goal/get", about) == {"goal": None}
    assert (await peer.refused("thread/backgroundTerminals/list", about))["message"].startswith("thread not found")
    assert (await peer.call("thread/loaded/list"))["data"] == []
    await peer.call("thread/resume", about | {"excludeTurns": True})
    after = await peer.history(thread)
    sleeps = [turns[1]["items"].pop(1) for turns in (before, after)]
    assert after == before and [item["status"] for item in sleeps] == ["inProgress", "failed"]
    assert "run sleep 300" in await peer.turn(thread, "recall")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_revert_drops_turns_from_history_search_and_the_models_input(site, server, peer):
    thread = await peer.start_thread()
    about = {"threadId": thread}
    for script in ("say kept", "write needle text", "run sleep 600 &"):
        await peer.turn(thread, script)
    await peer.call("thread/compact/start", about)
    await peer.start_turn(thread, "hold a")
    kept, second, *_ = await peer.history(thread)
    assert "turn not found" in (await peer.refused("thread/revert", about | {"beforeTurnId": "x"}))["message"]
    await peer.call("thread/revert", about | {"beforeTurnId": second["id"]})
    await peer.event("thread/reverted", threadId=thread)
    assert await peer.history(thread) == [kept] and (site.project / "needle").exists()
    assert (await peer.call("thread/search", {"searchTerm": "needle"}))["data"] == []
    assert (await peer.call("thread/backgroundTerminals/list", about))["data"] == []
    assert await peer.turn(thread, "recall") == "say kept"

    said = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "say injected"}]}
    await peer.call("thread/inject_items", about | {"items": [said, {"type": "other"}]})
    await peer.refused("thread/inject_items", about | {"items": [{"type": "function_call"}]})
    await server.kill()
    peer = await (await site.start()).connect()
    await peer.call("thread/resume", about)
    assert await peer.turn(thread, "recall") == "say kept | recall | say injected"
