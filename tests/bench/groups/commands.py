"""Commands"""

from tests.bench import jobs
from tests.bench.client import check
from tests.bench.rows import SENPID, Row
from tests.bench.servers import Supervised

# Each with something that it must print. Other groups have `start`, `stop`, `status` and the job commands.
READING = {
    "--help": "Commands",
    "--version": "senpid",
    "list": "default",
    "url": "unix://",
    "token show": "",
    "token path": "token",
    "config show": "idle_timeout",
    "logs": "starting",
    "call thread/list": "hello",
    "service show --manager systemd": "ExecStart",
    "completion bash": "senpid",
}
OTHERS = {"token rotate": "changed", "doctor": "", "reload": "", "reexec": "", "restart": ""}


def measure(bench):
    server = bench.server(Supervised, "builtin")
    _, client = server.start()
    thread = server.used_thread(client)

    yield from reading(bench, server)

    def row(name, job):
        return Row(f"`senpid {name}`", bench.sample(3, {SENPID: ()}, job))

    def interrupt():
        client.start_turn(thread, "hold forever")
        next(each for each in client.messages() if each.get("method") == "item/agentMessage/delta")
        took = server.senpid("interrupt", thread, expect="interrupted")
        ending = next(each for each in client.messages() if each.get("method") == "turn/completed")
        check(ending["params"]["turn"]["status"] == "interrupted", "the turn went on")
        return took

    def change_state(before, command, state):
        took = after(before, command)
        check(server.site.state() == state, f"the backend is not {state}")
        return took

    def after(before, *words):
        server.senpid(before)
        return server.senpid(*words)

    yield row("interrupt", interrupt)
    yield row("attach", lambda: after("detach", "attach"))
    yield row("detach", lambda: after("attach", "detach"))
    yield row("sleep", lambda: change_state("wake", "sleep", "sleeping"))
    yield row("wake", lambda: change_state("sleep", "wake", "running"))
    for words, expect in OTHERS.items():
        yield row(words, lambda words=words, expect=expect: server.senpid(*words.split(), expect=expect))
    url = f"http://127.0.0.1:{bench.model.port}/v1"
    yield row("setup", lambda: server.senpid("setup", "--url", url, "--model", "mock-model", "--as", bench.word()))
    yield row("remove --purge", lambda: after("start", "remove", "--purge", "--yes"))


def reading(bench, server):
    row, command = jobs.beside_status(bench, server)
    for words, expect in READING.items():
        yield row(f"`senpid {words}`", command(*words.split(), expect=expect), 1.3)

    with server.site.instance.log_file.open("a") as log:
        log.writelines(f"{number:099}\n" for number in range(bench.size(40_000)))
        log.write("the end\n")
    size = server.site.instance.log_file.stat().st_size
    yield row(f"`senpid logs`, of {size / 1e6:.1f} MB", command("logs", expect="the end"), 1.3)
    names = [bench.word() for _ in range(bench.size(10) - 1)]
    for name in names:
        server.senpid("start", "-n", name)
    yield row(f"`senpid list`, of {len(names) + 1} running instances", command("list", expect=names[-1]), 1.3)
    for name in names:
        server.senpid("remove", "--purge", "--yes", "-n", name)
