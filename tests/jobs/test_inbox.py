"""`approvals`, `approve`, `deny` and `answer`, with the states and events that lead to them."""

import json

import pytest

from tests.jobs.helpers import ASKING, MCP_SERVER, AtTerminal, configure_more, detach, mcp_call, piped, read_until
from tests.support.model import call, steps
from tests.support.pages import examples
from tests.support.waiting import wait_until

QUESTIONS = ("-c", "features.default_mode_request_user_input=true")


def next_request(events):
    return json.loads(read_until(events.stdout, "needs_input").splitlines()[-1])


@pytest.mark.parametrize("kind", ["codex", "builtin"])
def test_each_kind_is_shown_and_answered_from_the_inbox(senpid, model, kind):
    configure_more(senpid.use(kind, model), MCP_SERVER)
    again = "escalate echo x >> ran\u200b"
    thread = detach(
        senpid, *ASKING, steps(again, again, "write a.txt no", mcp_call(senpid, "touch", path="x"), "say ok")
    )
    wait_until(lambda: senpid.status()["busy_threads"][0]["waiting_for"])
    with senpid.spawn("events") as events:  # late, and told all the same
        first = next_request(events)["id"]
        assert [(each["id"], each["state"]) for each in senpid.json("threads", "--state", "waiting")] == [
            (thread, "waiting")
        ]
        listing = senpid.run("approvals").stdout
        assert "echo x >> ran\\u200b" in listing and f"senpid approve {first}" in listing
        for words in (("approve",), ("deny", first[:-1]), ("approve", thread[-6:])):
            refused = senpid.run(*words, check=False)
            assert refused.returncode and f"\n  {first}  {senpid.project}  " in refused.stderr
        assert "no question" in senpid.run("answer", first, "yes", check=False).stderr
        assert "echo x >> ran\\u200b" in senpid.run("approve", "--for-session", first.upper()).stdout

        change = next_request(events)
        assert list(change) == list(json.loads(*examples("jobs.md")["Events"]))
        [shown] = senpid.json("approvals")
        assert (shown["id"], shown["thread"], shown["kind"]) == (change["id"], thread, "file_change")
        assert f"add: {senpid.project}/a.txt\n  +no" in shown["text"]
        assert "no request with the ID" in senpid.run("approve", first, check=False).stderr
        assert senpid.json("deny", change["id"])["status"] == "denied"

        assert 'arguments: {"path": "x"}' in senpid.run("approve", next_request(events)["id"]).stdout
        assert json.loads(read_until(events.stdout, '"completed"').splitlines()[-1])["thread"] == thread
        events.stdout.close()
        assert events.wait() == 0, "it ends with its reader"
    assert (senpid.project / "ran\u200b").read_text() == "x\nx\n" and not (senpid.project / "a.txt").exists()


def test_questions_are_answered_and_a_sub_agents_request_is_its_parents(codex_daemon, model):
    def ask(*names):
        options = [{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}]
        questions = [{"id": name, "header": "h", "question": f"Which {name}?", "options": options} for name in names]
        return call("request_user_input", questions=questions)

    senpid = codex_daemon
    sub_agent = call("multi_agent_v1.spawn_agent", message="escalate touch by-sub-agent")
    with senpid.spawn("events") as events:
        events.stdout.readline()
        thread = detach(senpid, *ASKING, *QUESTIONS, steps(ask("hat"), ask("cup", "mug"), sub_agent, "hold parent"))
        hat = next_request(events)["id"]
        assert f"senpid answer {hat} TEXT" in senpid.run("approve", hat, check=False).stderr
        assert "no terminal" in senpid.run("answer", hat, check=False).stderr
        senpid.run("answer", hat, "a", "green", "one")
        both = next_request(events)["id"]
        assert "one answer for each of: cup, mug" in senpid.run("answer", both, "2", check=False).stderr
        piped(senpid, "2\r\nred\r\n", "answer", both, "-")

        request = next_request(events)
        assert request["thread"] != thread
        wait_until(lambda: [each["id"] for each in senpid.json("threads", "--state", "waiting")] == [thread])
        senpid.run("approve", request["id"])
        wait_until((senpid.project / "by-sub-agent").exists)
        assert [each["threads"] for each in senpid.status()["connections"]] == [[]], "a watcher subscribes to nothing"
        model.release("parent")
        assert senpid.json("wait", thread)["status"] == "completed"
        events.terminate()
    answers = [json.loads(request["input"][-1]["output"])["answers"] for request in model.requests[1:3]]
    assert answers == [
        {"hat": {"answers": ["a green one"]}},
        {"cup": {"answers": ["Blue"]}, "mug": {"answers": ["Red"]}},
    ]


def test_a_secret_shows_neither_in_ask_nor_in_answer_nor_in_top(codex_daemon, model):
    options = [{"label": "Skip", "description": "none"}]
    questions = [{"id": "key", "header": "h", "question": "The key?", "options": options, "isSecret": True}]
    script = steps(*[call("request_user_input", questions=questions)] * 3, "say thanks")
    with AtTerminal(codex_daemon, "ask", *QUESTIONS, script) as asking:
        asking.expect("Answer: ")
        asking.type(" hunter1\n")
        asking.expect("Answer: ")
        [request] = codex_daemon.json("approvals")
        for typed, code in (("hunter\x03", 130), ("hunter2\n", 0)):
            with AtTerminal(codex_daemon, "answer", request["id"]) as answering:
                assert "The key?" in answering.expect("Answer: ") and not answering.echoes
                answering.type(typed)
                assert answering.finish() == code and answering.echoes and "hunter" not in answering.shown
        asking.expect("no longer needs an answer")
        asking.expect("Answer: ")
        with AtTerminal(codex_daemon, "top") as top:
            top.expect("The key?")
            top.type("a")
            top.expect("Your answer")
            top.type("hunter3")
            top.expect("•••••••")
            top.type("\r")
            top.expect("Answered")
            top.type("q")
            assert top.finish() == 0
        assert asking.finish() == 0 and asking.echoes
    assert "hunter" not in asking.shown + top.shown + codex_daemon.log()
    told = [json.loads(request["input"][-1]["output"])["answers"]["key"]["answers"] for request in model.requests[1:]]
    assert told == [[" hunter1"], ["hunter2"], ["hunter3"]]
