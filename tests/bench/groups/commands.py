"""Commands"""

from tests.bench.client import check
from tests.bench.rows import SENPID, Row
from tests.bench.servers import Supervised

# Each with something that it must print. The lifecycle group has `start`, `stop` and `status`.
PLAIN = {
    "--version": "senpid",
    "--help": "Commands",
    "list": "default",
    "url": "unix://",
    "token show": "",
    "token rotate": "changed",
    "config show": "idle_timeout",
    "logs": "starting",
    "threads": "hello",
    "call thread/list": "hello",
    "ask say pong": "pong",
    "reload": "",
    "restart": "",
}


def measure(bench):
    server = bench.server(Supervised, "builtin")
    _, client = server.start()
    thread = server.used_thread(client)

    def row(name, job):
        return Row(f"`senpid {name}`", bench.sample(7, {SENPID: ()}, job))

    def interrupt():
        client.start_turn(thread, "hold forever")
        next(each for each in client.messages() if each.get("method") == "item/agentMessage/delta")
        took = server.senpid("interrupt", thread, expect="interrupted")
        ending = next(each for each in client.messages() if each.get("method") == "turn/completed")
        check(ending["params"]["turn"]["status"] == "interrupted", "the turn went on")
        return took

    def change_state(before, command, state):
        server.senpid(before)
        took = server.senpid(command)
        check(server.site.state() == state, f"the backend is not {state}")
        return took

    yield row("interrupt", interrupt)
    yield row("sleep", lambda: change_state("wake", "sleep", "sleeping"))
    yield row("wake", lambda: change_state("sleep", "wake", "running"))
    for words, expect in PLAIN.items():
        yield row(words, lambda words=words, expect=expect: server.senpid(*words.split(), expect=expect))
