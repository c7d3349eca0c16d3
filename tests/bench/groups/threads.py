"""Many threads"""

import sqlite3
from contextlib import closing

from msgspec.structs import replace

from senpid.protocol.envelope import encode
from senpid.server.ids import new_id
from senpid.server.store import history, threads
from tests.bench.client import check
from tests.bench.harness import started
from tests.bench.rows import SENPID, SMALL, Row, faster, growth
from tests.bench.servers import Supervised

PAGE = 25
LARGE = "large"
SAME_TIME = growth(1.25)


def measure(bench):
    few, many = bench.size(300), bench.size(50_000)
    vocabulary = [bench.word(bench.random.randint(2, 9)) for _ in range(5000)]
    names = [bench.word(12) for _ in range(many)]
    texts = [" ".join([name, *bench.random.choices(vocabulary, k=20)]) for name in names]

    servers = bench.rivals() | {LARGE: bench.server(Supervised, "builtin")}
    for side, (server, client) in started(servers).items():
        for text in texts[:few]:
            thread = server.used_thread(client, text)
            client.call("thread/unsubscribe", {"threadId": thread})
        server.stop()
        if side == LARGE:
            add_older_threads(server.site.instance.store_file, thread, texts[few:])

    def both_sizes(name, samples, target=None):
        large = samples.pop(LARGE)
        yield Row(f"{name}, {few} threads", samples, target)
        yield Row(f"{name}, {many:,} threads", {SENPID: large, SMALL: samples[SENPID]}, SAME_TIME)

    def start_up(server):
        took, _ = server.start()
        server.stop()
        return took

    yield from both_sizes("start-up", bench.sample(7, {side: (each,) for side, each in servers.items()}, start_up))
    sides = started(servers)

    def list_page(server, client):
        took, page = client.timed("thread/list", {"limit": PAGE})
        previews = [thread["preview"].removeprefix("say ") for thread in page["data"]]
        check(previews[:few] == texts[:few][::-1][:PAGE], "the page is wrong")
        return took

    yield from both_sizes(f"`thread/list` of {PAGE}", bench.sample(100, sides, list_page), faster(5))

    def search(server, client):
        name = bench.random.choice(names if server is servers[LARGE] else names[:few])
        took, page = client.timed("thread/search", {"searchTerm": name.upper(), "limit": PAGE})
        check([hit["thread"]["preview"].split()[1] for hit in page["data"]] == [name], "the search is wrong")
        return took

    samples = bench.sample(50, sides, search)
    small, large = both_sizes("`thread/search`", samples)
    large.target = growth(round(many / few))
    yield from (small, large)


def add_older_threads(store, template, texts):
    """Write one-turn threads through the store's own statements: playing so many would take minutes."""
    with closing(sqlite3.connect(store)) as link, link:
        record = threads.find(link, template)
        settings = threads.load_state(link, record.key, "settings")
        turn = history.last_turn(link, record.key)
        times = {"startedAtMs": turn.started, "completedAtMs": turn.completed}
        for age, text in enumerate(texts, 3600):
            at = record.created - age * 1_000_000
            copy = replace(
                record, id=new_id(), created=at, updated=at, facts=replace(record.facts, preview=f"say {text}")
            )
            copy.key = threads.insert(link, copy)
            writes = [
                threads.save(copy),
                ("INSERT INTO state VALUES (?, 'settings', ?)", (copy.key, settings)),
                history.save_turn(copy.key, turn._replace(id=new_id())),
            ]
            asked = {"type": "userMessage", "id": new_id(), "content": [{"type": "text", "text": f"say {text}"}]}
            answered = {"type": "agentMessage", "id": new_id(), "text": text}
            for number, item in enumerate((asked | times, answered | times), 1):
                writes += history.save_item(history.ItemKey(copy.key, turn.seq, number), item, encode(item))
            for write in writes:
                link.execute(*write)
        link.execute("UPDATE messages SET indexed = 1 WHERE NOT indexed")
