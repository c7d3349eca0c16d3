"""File search"""

import time

from tests.bench.client import check, is_reply, longest_wait
from tests.bench.harness import started
from tests.bench.rows import Row, faster, grown, slower

FILES_A_FOLDER = 10
CACHED = "senpid checks a cached listing; Codex walks the tree again"


def measure(bench):
    sides = started(bench.rivals())
    few, many = bench.size(8000), bench.size(100_000)
    repeated, changed, first, _, after_start = search_among(bench, sides, few)
    repeated = Row(f"`fuzzyFileSearch`, {few:,} files, repeated", repeated, faster(2), unlike=CACHED)
    changed = Row(f"{few:,} files, for one made just before", changed, unlike=CACHED)
    yield from (repeated, changed, Row(f"{few:,} files, with nothing cached", first, slower(1.5)))
    yield Row(f"{few:,} files, the first search since the start", after_start())
    large_repeated, large_changed, large_first, waits, _ = search_among(bench, sides, many)
    yield grown(f"`fuzzyFileSearch`, {many:,} files, repeated", large_repeated, repeated, many / few, unlike=CACHED)
    yield grown(f"{many:,} files, for one made just before", large_changed, changed, many / few, unlike=CACHED)
    yield Row(f"{many:,} files, with nothing cached", large_first, slower(1.5))
    yield Row("slowest small request during that", waits, slower(1.5))


def search_among(bench, sides, count):
    root = bench.folder / f"files-{count}"
    (root / ".git").mkdir(parents=True)
    (root / ".gitignore").write_text("*.o\n")
    folders, files = [root], []

    def add_file(folder):
        files.append(folder / f"{bench.word(6)}_{bench.word(6)}.py")
        files[-1].touch()
        return files[-1]

    for number in range(count):
        if number % FILES_A_FOLDER == 0:
            folders.append(bench.random.choice(folders[: len(folders) // 4 + 1]) / bench.word(7))
            folders[-1].mkdir()
        add_file(folders[-1])
    time.sleep(0.1)  # a tree at rest, not one that is still being written

    def query(file):
        return {"query": file.stem.replace("_", ""), "roots": [str(root)]}

    def check_found(result, file):
        check(result["files"] and root / result["files"][0]["path"] == file, "the best match is wrong")

    def find(client, file):
        took, result = client.timed("fuzzyFileSearch", query(file))
        check_found(result, file)
        return took

    def forget():
        """New ignore rules make a cached listing worthless."""
        (root / ".gitignore").write_text(f"*.{bench.word()}\n")
        return bench.random.choice(files)

    def beside(server, client):
        file = forget()
        with server.connect() as bystander:
            request_id, _ = client.request("fuzzyFileSearch", query(file))
            longest, reply = longest_wait(bystander, client, lambda each: is_reply(each, request_id))
        check_found(reply["result"], file)
        return longest

    def restarted(server):
        client = server.start()[1]
        took = find(client, bench.random.choice(files))
        server.stop()
        return took

    return (
        bench.sample(30, sides, lambda _, client: find(client, bench.random.choice(files)), seconds=3),
        bench.sample(9, sides, lambda _, client: find(client, add_file(bench.random.choice(folders))), seconds=3),
        bench.sample(5, sides, lambda _, client: find(client, forget()), warm_up=0, seconds=2),
        bench.sample(5, sides, beside, warm_up=0, seconds=2),
        lambda: bench.sample(3, {side: (server,) for side, server in bench.rivals().items()}, restarted, warm_up=0),
    )
