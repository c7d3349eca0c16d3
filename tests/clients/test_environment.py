"""A thread works as it would under plain Codex, started in its client's shell and folder."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import mcp_server
from tests.support.codex import CODEX
from tests.support.daemon import SENPID
from tests.support.model import call, steps
from tests.support.own_environment import show_environment
from tests.support.plain_codex import edit_codex_config
from tests.support.sshd import Sshd, needs_sshd
from tests.support.systemd import SystemdUser, needs_systemd
from tests.support.waiting import wait_until

SECRET = "planted-4f9c1e7b"
DUMP = "run env -0 > command.env"
# What must differ from plain Codex: each run's own ids, senpid's mark, and Codex's own folders on PATH.
OWN = ("CODEX_SESSION_ID", "CODEX_THREAD_ID", "CODEX_TOOL_CALL_ID", "SENPID_TREE")
PROJECT_CONFIG = f"""
[mcp_servers.notes]
command = "sh"
args = ["-c", 'env -0 > "$NOTES_OUT/server.env"; exec {sys.executable} {mcp_server.__file__}']
cwd = "tools"
required = true
env = {{ NOTES_MODE = "own" }}
env_vars = ["NOTES_KEY", "NOTES_MODE", {{ name = "NOTES_OUT", source = "local" }}, "FROM_THE_FIRST_SHELL"]
"""


def read_dump(path):
    variables = dict(entry.split("=", 1) for entry in path.read_text().split("\0") if entry)
    path.unlink()
    folders = [folder for folder in variables["PATH"].split(":") if not ("codex-path" in folder or "arg0" in folder)]
    return {name: value for name, value in variables.items() if name not in OWN} | {"PATH": ":".join(folders)}


def make_projects(senpid):
    """By folder, what its shell exports. The daemon is started from none of them."""
    python, node, notes = (senpid.folder / name for name in ("python", "node", "notes"))
    venv.create(python / ".venv", symlinks=True)
    for folder in (node / "nvm/bin", notes / ".codex", notes / "tools"):
        folder.mkdir(parents=True)
    (notes / ".codex/config.toml").write_text(PROJECT_CONFIG)
    path = senpid.env["PATH"]
    shells = {
        python: {"VIRTUAL_ENV": f"{python}/.venv", "PATH": f"{python}/.venv/bin:{path}"},
        node: {"PATH": f"{node}/nvm/bin:{path}", "DATABASE_URL": f"postgres://{SECRET}", "MY_TOKEN": "t", "A.B": "é"},
        notes: {"NOTES_KEY": "k", "NOTES_MODE": "shell", "NOTES_OUT": str(notes), "TZ": "UTC", "PIP_CERT": "/ca"},
    }
    # A login shell would replace PATH, as Debian's does.
    edit_codex_config(senpid, new="allow_login_shell = false\n")
    with (senpid.folder / "codex/config.toml").open("a") as config:
        config.writelines(f'[projects."{folder}"]\ntrust_level = "trusted"\n' for folder in shells)
    return shells


def dumps(folder):
    return [read_dump(path) for path in sorted(folder.glob("*.env"))]


def differences(expected):
    return [
        (folder.name, name, theirs.get(name), ours.get(name))
        for folder, plain in expected.items()
        for theirs, ours in zip(plain, dumps(folder), strict=True)
        for name in theirs | ours
        if theirs.get(name) != ours.get(name)
    ]


def under_plain_codex(senpid, folder, shell):
    command = [*getattr(senpid, "prefix", ()), CODEX, "exec", "--skip-git-repo-check", DUMP]
    subprocess.run(
        command, cwd=folder, env=senpid.env | shell, stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
    return dumps(folder)


def ask(senpid, folder, shell, *words):
    return senpid.json("ask", *words, cwd=folder, env=shell)["thread"]


def test_commands_and_mcp_servers_get_what_plain_codex_gives_them(senpid, model):
    shells = make_projects(senpid.use("codex", model))
    senpid.start(env={"FROM_THE_FIRST_SHELL": "x", "OPENAI_ORG": "o", "PATH": f"/first/nvm:{senpid.env['PATH']}"})
    expected = {folder: under_plain_codex(senpid, folder, shell) for folder, shell in shells.items()}
    assert expected[senpid.folder / "notes"][1]["PWD"].endswith("/notes/tools")
    threads = {folder: ask(senpid, folder, shell, DUMP) for folder, shell in shells.items()}
    assert not differences(expected)
    for disrupt in (lambda: senpid.run("sleep"), senpid.kill_backend):
        disrupt()
        for thread in threads.values():
            ask(senpid, senpid.project, {}, "--thread", thread, DUMP)  # from elsewhere, so it brings nothing
        assert not differences(expected)
    said = json.dumps(senpid.status()).encode()
    written = [
        path.read_bytes()
        for root in ("senpid", "codex")
        for path in (senpid.folder / root).rglob("*")
        if path.is_file()
    ]
    assert not [content for content in (said, *written) if SECRET.encode() in content]


@needs_systemd
def test_the_same_under_the_service_and_after_its_idle_exit(scratch, model):
    with SystemdUser(scratch) as login:
        shells = make_projects(login.use("codex", model))
        login.install()
        expected = {folder: under_plain_codex(login, folder, shell) for folder, shell in shells.items()}
        threads = {folder: ask(login, folder, shell, DUMP) for folder, shell in shells.items()}
        assert not differences(expected)
        login.run("sleep")
        wait_until(lambda: login.unit("ActiveState") == "inactive")
        for folder, thread in threads.items():
            ask(login, folder, shells[folder], "--thread", thread, DUMP)
        assert not differences(expected)


def seen_by(daemon, *words, **options):
    """What a command sees of FRUIT and VIRTUAL_ENV, and what `ask` said."""
    done = daemon.run("ask", *words, "run echo is-$FRUIT-$VIRTUAL_ENV-", **options)
    return done.stdout.partition("is-")[2].split("-")[:2], done.stderr


def test_a_resume_refreshes_it_only_from_inside_the_folder_and_a_restart_keeps_only_the_tools(daemon):
    shell = {"FRUIT": "apple", "VIRTUAL_ENV": "/venv"}
    thread = daemon.json("ask", "say one", env=shell)["thread"]
    assert f"is-{thread}" in daemon.run("ask", "--thread", thread, "run echo is-$CODEX_THREAD_ID", env=shell).stdout
    again, elsewhere = ("--thread", thread), {"cwd": daemon.folder, "env": {"FRUIT": "plum"}}
    assert seen_by(daemon, *again, **elsewhere)[0] == ["apple", "/venv"]
    assert seen_by(daemon, *again, env=shell | {"FRUIT": "pear"})[0] == ["pear", "/venv"]
    daemon.run("call", "thread/resume", json.dumps({"threadId": thread}), env={"FRUIT": "lime"})
    daemon.run("sleep")
    assert seen_by(daemon, *again, **elsewhere)[0] == ["pear", "/venv"]
    daemon.run("restart")
    seen, said = seen_by(daemon, *again, **elsewhere)
    assert seen == ["", "/venv"] and "environment was lost" in said
    seen, said = seen_by(daemon, *again, env=shell)
    assert seen == ["apple", "/venv"] and "lost" not in said
    assert not [path for path in daemon.home.rglob("*") if path.is_file() and b"FRUIT=" in path.read_bytes()]


def test_the_instances_variables_beat_a_clients_and_a_setting_turns_clients_off(daemon):
    config = (
        daemon.instance.config_file.read_text().replace("[instances.default]\n", "").replace('backend = "codex"\n', "")
    )
    for setting, expected in (('env = { FRUIT = "own" }', ["own", "/venv"]), ("client_env = false", ["", ""])):
        daemon.configure(f"{config}[instances.default]\n{setting}\n")
        assert "the config has changed" in daemon.run("status").stderr
        assert not daemon.json("reload")["needs_reload"]
        assert seen_by(daemon, env={"FRUIT": "apple", "VIRTUAL_ENV": "/venv"})[0] == expected


@pytest.mark.parametrize(
    "policy",
    [
        'exclude = ["fr*"]\nset = { VIRTUAL_ENV = "users" }',
        'set = { VIRTUAL_ENV = "users" }\nfilters = { "FRU?T" = "exclude" }',
        'inherit = "core"\nset = { VIRTUAL_ENV = "users" }',
        'include_only = ["PATH", "VIRTUAL_*"]\nset = { VIRTUAL_ENV = "users" }',
    ],
    ids=["exclude", "filters", "core", "include_only"],
)
def test_the_users_own_policy_still_applies(senpid, model, policy):
    senpid.use("codex", model, f"[shell_environment_policy]\n{policy}\n").start(env={"OPENAI_ORG": "first"})
    assert seen_by(senpid, env={"FRUIT": "apple", "VIRTUAL_ENV": "/venv"})[0] == ["", "users"]


@pytest.mark.anyio
async def test_forks_sub_agents_and_commands_outside_a_thread_get_it_too(codex_daemon):
    daemon = codex_daemon
    show_environment({"HOME": daemon.env["HOME"], "PATH": os.defpath, "FRUIT": "apple"})
    async with daemon.peer() as peer:
        ran = await peer.call(
            "command/exec", {"command": ["sh", "-c", "echo $FRUIT-$X-$CODEX_HOME"], "env": {"X": "x"}}
        )
        assert ran["stdout"] == "apple-x-\n"
        parent = await peer.start_thread(cwd=str(daemon.project))
        spawned = await peer.turn(parent, call("multi_agent_v1.spawn_agent", message="hold child"))
        child = json.loads(spawned.removeprefix("ran: "))["agent_id"]
        daemon.model.release("child")
        await peer.event("turn/completed", threadId=child)
        show_environment({})
        await daemon.arun("sleep")
        async with daemon.peer() as other:
            fork = (await other.call("thread/fork", {"threadId": parent}))["thread"]["id"]
            assert "is-apple" in await other.turn(fork, "run echo is-$FRUIT")
        since = len(peer.frames)
        await peer.turn(parent, call("multi_agent_v1.send_input", target=child, message="run echo is-$FRUIT"))
        ending = await peer.event("turn/completed", since, threadId=child)
        assert "is-apple" in peer.answer_of(ending["params"]["turn"]["id"])


def test_an_http_servers_token_and_headers_are_the_clients(senpid, model):
    with mcp_server.serve_http(SECRET) as url:
        shared = f'url = "{url}"\nrequired = true'
        servers = f'[mcp_servers.bearer]\n{shared}\nbearer_token_env_var = "NOTES_TOKEN"\n'
        servers += f'[mcp_servers.header]\n{shared}\nenv_http_headers = {{ Authorization = "NOTES_AUTH" }}\n'
        (senpid.project / ".codex").mkdir()
        (senpid.project / ".codex/config.toml").write_text(servers)
        senpid.use("codex", model, f'[projects."{senpid.project}"]\ntrust_level = "trusted"\n').start()
        shell = {"NOTES_TOKEN": SECRET, "NOTES_AUTH": f"Bearer {SECRET}"}
        script = steps(call("mcp__bearer.echo", text="a"), call("mcp__header.echo", text="both-work"))
        assert "both-work" in senpid.run("ask", script, env=shell).stdout
        assert SECRET not in senpid.run("ask", "run env", cwd=senpid.folder).stdout + senpid.log()
        assert "NOTES_TOKEN" in senpid.run("ask", "say hi", check=False).stderr


def test_the_python_sdks_env_is_passed(daemon):
    script = (
        "import sys; from openai_codex import Codex, CodexConfig\n"
        "with Codex(CodexConfig(codex_bin=sys.argv[1], env={'FRUIT': 'apple'})) as codex:\n"
        "    print(codex.thread_start().run('run echo is-$FRUIT').final_response)"
    )
    command = [sys.executable, "-c", script, Path(SENPID).with_name("senpid-codex")]
    assert "is-apple" in subprocess.check_output(command, env=daemon.env, cwd=daemon.project, text=True)


def test_a_client_whose_key_differs_is_told_before_its_first_turn(senpid, model):
    edit_codex_config(
        senpid.use("codex", model), 'wire_api = "responses"', 'wire_api = "responses"\nenv_key = "MOCK_KEY"'
    )
    senpid.start(env={"MOCK_KEY": "the-instances"})
    said = senpid.run("ask", "say hi", env={"MOCK_KEY": SECRET}).stderr
    assert "MOCK_KEY" in said and "-n NAME" in said and SECRET not in said
    assert "MOCK_KEY" not in senpid.run("ask", "say hi", env={"MOCK_KEY": "the-instances"}).stderr


@needs_sshd
def test_a_second_logins_forwarded_agent_works_in_a_resumed_thread(senpid, model, scratch):
    senpid.use("codex", model).env["PATH"] += f":{Path(SENPID).parent}"
    with Sshd(scratch / "ssh", senpid.env) as sshd:

        def log_in(key, words):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", key, "-f", scratch / key], check=True)
            remote = f"cd {senpid.project} && senpid ask {words} 'run ssh-add -l'"
            script = 'ssh-add -q "$0" && ssh -n -A -o "IdentityAgent=$SSH_AUTH_SOCK" devbox "$1"'
            env = {"HOME": senpid.env["HOME"], "PATH": f"{sshd.bin}:{os.defpath}"}
            command = ["ssh-agent", "-t", "60", "sh", "-c", script, scratch / key, remote]
            return subprocess.check_output(command, env=env, text=True)

        assert "first-key" in log_in("first-key", "")
        assert "second-key" in log_in("second-key", "--thread last")
    senpid.kill_processes("ssh-agent")  # it notices only every ten seconds that its command has ended
