"""`senpid stdio` and `senpid-codex`."""

import asyncio
import itertools
import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from openai_codex import Codex, CodexConfig

from senpid.errors import UsageError
from senpid.jobs.config_flags import parse_overrides
from senpid.protocol.overrides import beneath
from tests.support.daemon import SENPID
from tests.support.pages import examples, run_shell
from tests.support.waiting import until, wait_until

EXAMPLES = examples("clients.md")
SENPID_CODEX = f"{SENPID}-codex"
HELLO = {"clientInfo": {"name": "test", "version": "1"}}


class Lines:
    def __init__(self, process):
        self.process, self._ids = process, itertools.count(1)

    def send(self, **message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def read_until(self, matches):
        return next(frame for frame in map(json.loads, self.process.stdout) if matches(frame))

    def call(self, method, **params):
        self.send(id=(request_id := next(self._ids)), method=method, params=params)
        return self.read_until(lambda frame: frame.get("id") == request_id and "method" not in frame)

    def turn(self, thread, text):
        self.call("turn/start", threadId=thread, input=[{"type": "text", "text": text}])
        self.read_until(lambda frame: frame.get("method") == "turn/completed")


@contextmanager
def client(senpid, script, **env):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    argv = ["sh", "-c", f"exec {script}"]
    with subprocess.Popen(argv, env=senpid.env | env, cwd=senpid.project, text=True, **pipes) as process:
        try:
            lines = Lines(process)
            lines.call("initialize", **HELLO)
            lines.send(method="initialized")
            yield lines
        finally:
            process.kill()


def test_it_starts_the_instance_and_delivers_what_it_owes_after_stdin_ends(senpid, model):
    senpid.use("builtin", model)
    [example] = EXAMPLES["JSON lines"]
    frames = [json.loads(line) for line in run_shell(example, env=senpid.env, cwd=senpid.project).splitlines()]
    assert [frame["result"]["data"] for frame in frames if frame.get("id") == 2] == [[]]


def test_files_bad_lines_and_large_replies(senpid, scratch):
    senpid.start_stand_in()
    requests = [
        json.dumps({"id": "a", "method": "initialize", "params": HELLO}),
        "not json",
        "",
        json.dumps({"id": 1, "method": "big", "params": {"size": 20_000_000}}),
        *(json.dumps({"id": 2, "method": "echo", "params": {"n": n}}) for n in range(200)),
    ]
    (scratch / "in").write_bytes("\r\n".join(requests).encode("utf-8-sig"))
    with open(scratch / "in") as stdin, open(scratch / "out", "w") as stdout:
        assert senpid.spawn("stdio", stdin=stdin, stdout=stdout, stderr=None).wait() == 0
    replies = [json.loads(line) for line in (scratch / "out").read_text().splitlines()]
    assert [reply["error"]["code"] for reply in replies if reply["id"] is None] == [-32700]
    assert [len(reply["result"]["text"]) for reply in replies if reply["id"] == 1] == [20_000_000]
    assert [reply["result"]["n"] for reply in replies if reply["id"] == 2] == list(range(200))


def test_it_works_over_sockets_as_node_gives_its_children(senpid):
    senpid.start_stand_in()
    ours, theirs = socket.socketpair()
    with ours, ours.makefile() as replies:
        with theirs:
            process = senpid.spawn("stdio", stdin=theirs, stdout=theirs, stderr=None)
        ours.sendall(json.dumps({"id": 1, "method": "initialize", "params": HELLO}).encode())
        ours.shutdown(socket.SHUT_WR)
        assert "userAgent" in json.load(replies)["result"] and process.wait(30) == 0


def test_it_exits_when_either_side_goes(senpid):
    senpid.start_stand_in()
    with client(senpid, "senpid stdio") as lines:
        lines.send(id=9, method="never")
        lines.process.stdin.close()
        lines.process.stdout.close()
        assert lines.process.wait(30) == 0
    with client(senpid, "senpid stdio") as lines:
        lines.send(id=9, method="flood", params={"count": 80, "size": 1_000_000})
        wait_until(lambda: not senpid.status()["clients"])
        lines.process.stdout.read()
        assert lines.process.wait(30) == 1 and "stdout was not read" in lines.process.stderr.read()
    with client(senpid, "senpid stdio") as lines:
        senpid.run("stop")
        assert lines.process.wait(30) == 1 and "connection: senpid is stopping" in lines.process.stderr.read()


def test_a_stdout_that_cannot_be_written_is_an_error(senpid):
    senpid.start_stand_in()
    request = json.dumps({"id": 1, "method": "initialize", "params": HELLO})
    for redirection, cause in ((">/dev/full", "cannot write to stdout: No space"), (">&-", "stdout is closed")):
        if redirection == ">&-" or os.path.exists("/dev/full"):
            argv = ["sh", "-c", f"senpid stdio {redirection}"]
            done = subprocess.run(argv, env=senpid.env, input=request, capture_output=True, text=True)
            assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


def test_threads_get_the_callers_tools_unless_the_client_says_otherwise(daemon):
    with client(daemon, "senpid stdio", VIRTUAL_ENV="/callers", PATH=f"/callers/bin:{daemon.env['PATH']}") as lines:
        for config, expected in (
            ({}, "/callers"),
            ({"shell_environment_policy": {"set": {"VIRTUAL_ENV": "/clients"}}}, "/clients"),
        ):
            config = config | {"allow_login_shell": False}
            thread = lines.call("thread/start", sandbox="danger-full-access", config=config)["result"]["thread"]
            lines.turn(thread["id"], 'run echo "$VIRTUAL_ENV ${PATH}" > seen')
            virtualenv, path = (daemon.project / "seen").read_text().split(" ", 1)
            assert virtualenv == expected and "/callers/bin" in path.split(":")


@pytest.mark.anyio
async def test_overrides_are_applied_or_refused(daemon):
    [example] = EXAMPLES["Config overrides"]

    def use(elsewhere):
        with client(daemon, example) as lines:
            started = lines.call("thread/start")["result"]
            assert (started["sandbox"]["type"], started["reasoningEffort"]) == ("readOnly", "high")
            lines.send(id="bare", method="thread/start", params=None)
            assert lines.read_until(lambda frame: frame.get("id") == "bare")["result"]["reasoningEffort"] == "high"
            own = lines.call("thread/start", config={"model_reasoning_effort": "low"})["result"]
            assert own["reasoningEffort"] == "low"
            assert "open elsewhere" in lines.call("thread/resume", threadId=elsewhere)["error"]["message"]
            assert "sandboxPolicy" in lines.call("command/exec", command=["true"])["error"]["message"]

    def resume(thread):
        with client(daemon, example) as lines:
            return lines.call("thread/resume", threadId=thread)["result"]["sandbox"]["type"]

    async with daemon.peer() as peer:
        thread = await peer.start_thread(sandbox="danger-full-access")
        await peer.turn(thread, "say hello")
        await asyncio.to_thread(use, thread)
    await until(lambda: not daemon.status()["clients"])
    assert await asyncio.to_thread(resume, thread) == "readOnly"


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["-c", "cli_auth_credentials_store=file", "app-server"], "cli_auth_credentials_store"),
        (["app-server", "--listen", "ws://127.0.0.1:1"], "--listen"),
        (["app-server", "--strict-config"], "--strict-config"),
        (["login"], "and `codex exec` only"),
        (["exec", "--profile", "work", "hello"], "--profile"),
        (["exec", "review"], "no `exec review`"),
        (["exec", "resume"], "resume --last PROMPT"),
    ],
)
def test_what_cannot_be_honoured_starts_nothing(senpid, words, named):
    done = subprocess.run([SENPID_CODEX, *words], env=senpid.env, input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and named in done.stderr and not senpid.home.exists()


def test_override_values_are_read_as_codex_reads_them():
    words = ["model=o3", 'model_provider="x"', "features.a=true", "features={b=false}", "instructions=a=b", "model=o4"]
    expected = {"model": "o4", "model_provider": "x", "features": {"a": True, "b": False}, "instructions": "a=b"}
    assert parse_overrides(words) == expected
    assert beneath({"a.b": 1, "a.c": 1}, {"a": {"b": 2}, "x.y": 3}) == {"a": {"b": 2, "c": 1}, "x.y": 3}
    with pytest.raises(UsageError, match="KEY=VALUE"):
        parse_overrides(["model"])


def test_two_sdk_programs_share_a_thread(daemon):
    [program] = EXAMPLES["Tools that take a path to Codex"]
    printed = subprocess.check_output([sys.executable, "-c", program], env=daemon.env, cwd=daemon.project, text=True)
    thread, answer = printed.split()
    config = CodexConfig(codex_bin=SENPID_CODEX, env=daemon.env, cwd=str(daemon.project))
    with Codex(config) as one, Codex(config) as other:
        ones, others = one.thread_resume(thread), other.thread_resume(thread)
        assert (answer, ones.run("say two").final_response) == ("hello", "two")
        assert others.run("recall").final_response == "say hello | say two"
        assert daemon.status()["clients"] == 2
