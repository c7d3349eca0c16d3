"""Commands"""

from tests.bench.client import check
from tests.bench.rows import SENPID, Row
from tests.bench.servers import Supervised

# Each with something that it must print. The lifecycle group has `start`, `stop` and `status`, and
# job_commands has `ask`, `threads`, `show` and `--help`.
PLAIN = {
    "--version": "senpid",
    "list": "default",
    "url": "unix://",
    "token show": "",
    "token rotate": "changed",
    "config show": "idle_timeout",
    "logs": "starting",
    "call thread/list": "hello",
    "service show --manager systemd": "ExecStart",
    "completion bash": "senpid",
    "doctor": "",
    "reload": "",
    "restart": "",
}


def measure(bench):
    server = bench.server(Supervised, "builtin")
    _, client = server.start()
    thread = server.used_thread(client)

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
    for words, expect in PLAIN.items():
        yield row(words, lambda words=words, expect=expect: server.senpid(*words.split(), expect=expect))
    yield row("remove --purge", lambda: after("start", "remove", "--purge", "--yes"))
