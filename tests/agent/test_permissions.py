"""Hidden credentials, the config's paths and rules, and approval of MCP calls."""

import os
import re
import subprocess
import sys

import pytest

from senpid.agent.sandbox.rules import rule_for
from senpid.agent.settings import ApprovalKinds, FullAccess, GranularApproval, ReadOnly, WorkspaceWrite
from senpid.errors import ConfigError
from senpid.instance.agent_config import CommandRule, McpToolConfig
from senpid.instance.config import load_config
from tests.agent.harness import git, interrupt_in_the_start, linux_only, plant, stdio, works
from tests.support.model import call
from tests.support.pages import ROOT

pytestmark = pytest.mark.anyio

CREDENTIALS = (
    *(".ssh/id_ed25519", ".gnupg/private-keys-v1.d/a.key", ".aws/credentials", ".kube/config", ".netrc", ".npmrc"),
    *(".config/gcloud/credentials.db", ".config/gh/hosts.yml", ".git-credentials", ".cargo/credentials.toml"),
    *(".local/share/keyrings/login.keyring", ".mozilla/firefox/a/cookies.sqlite", ".codex/auth.json"),
    *(".claude/.credentials.json", "Library/Keychains/login.keychain-db"),
)
COMMIT = CommandRule("git commit", writable_roots=(".git",))


@pytest.mark.parametrize("place", ["workspace", "read-only", "home"])
async def test_credentials_are_hidden(new_thread, private_home, work, scratch, monkeypatch, place):
    paths = [plant(private_home / name, "planted") for name in CREDENTIALS]
    paths.append(plant(scratch / "elsewhere/cluster", "planted"))
    monkeypatch.setenv("KUBECONFIG", f"{os.devnull}:{paths[-1]}")
    paths.append(plant(private_home / "dotfiles/id_rsa", "planted"))
    (private_home / ".ssh/id_rsa").symlink_to(paths[-1])
    cwd = private_home if place == "home" else work
    thread = new_thread(cwd=cwd, sandbox=ReadOnly() if place == "read-only" else WorkspaceWrite())
    (cwd / "AGENTS.md").symlink_to(paths[0])
    assert await works(thread, f"cat {' '.join(map(str, paths))}; grep -r planted ~; echo >/dev/null")
    for path in paths:
        assert "hidden" in await thread.tool(call("read_file", path=str(path)))
    assert not await works(thread, "mv ~/.ssh ~/moved || mv ~/.config ~/moved")
    assert not any("planted" in result for result in thread.results) and "AGENTS.md" in thread.warnings[0]
    assert await new_thread(sandbox=FullAccess()).tool(f"run cat {paths[0]}") == "planted"


@linux_only
async def test_a_package_manager_finds_empty_settings(thread, private_home):
    plant(private_home / ".npmrc", "planted")
    plant(private_home / ".m2/settings.xml", "planted")
    assert await thread.tool("run cat ~/.npmrc ~/.m2/settings.xml") == "<settings/>"


async def test_the_config_hides_and_reveals_paths(new_thread, private_home, work, state):
    for name in (".ssh/known_hosts", ".ssh/id_ed25519", ".aws/credentials", "diary/today"):
        plant(private_home / name, f"<{name}>")
    plant(work / ".env", "<.env>")
    readable = ("~/.ssh/known_hosts", "~/.aws", str(state / "token"))
    thread = new_thread(permissions={"hidden_paths": ("~/diary", ".env"), "readable_paths": readable})
    output = await thread.tool(f"run cat ~/.ssh/* ~/.aws/* ~/diary/* .env {state}/token 2>/dev/null; true")
    assert output == "<.ssh/known_hosts><.aws/credentials>"


async def test_a_link_that_a_command_could_plant_reveals_nothing(new_thread, private_home, work):
    key = plant(private_home / ".ssh/id_ed25519", "planted")
    (work / "open").symlink_to(key.parent)
    (private_home / ".claude").mkdir()
    (private_home / ".claude/skills").symlink_to(key.parent)
    assert not await works(new_thread(permissions={"readable_paths": (f"{work}/open",)}), f"cat {key}")


@pytest.mark.parametrize(
    ("command", "matches"),
    [
        ("git commit", True),
        (" git  'commit' -m 'a; $(b)\n#c' -m \"d \\\" & e\" *.py\n", True),
        *((f"git commit {rest}", False) for rest in ("; a", "&& a", "| a", "&", "> a", "< a", "\na", "#'\na\n'")),
        *((f"git commit {rest}", False) for rest in ("$(a)", '"$(a)"', "`a`", '"`a`"', "$A", "<(a)", "'a", "$'a'")),
        *((command, False) for command in ("A=b git commit", "git -c a=b commit", "git commit-tree", "git", "")),
        *((command, False) for command in ("./git commit", "(git commit)", "git\rcommit", "git\xa0commit")),
    ],
)
def test_a_rule_matches_the_first_words_of_one_simple_command(command, matches):
    assert (rule_for(command, [COMMIT]) is COMMIT) == matches


def repository(folder):
    git(folder.parent, "init", folder.name)
    git(folder, "config", "user.name", "test")
    git(folder, "config", "user.email", "test@example.com")
    git(folder, "commit", "--allow-empty", "-m", "first")
    return folder


@pytest.mark.parametrize("place", ["root", "subfolder", "worktree"])
async def test_a_rule_allows_a_commit_and_no_more(new_thread, work, scratch, private_home, place):
    repository(work)
    cwd = {"root": work, "subfolder": work / "sub", "worktree": scratch / "linked"}[place]
    git(work, "worktree", "add", str(scratch / "linked"))
    cwd.mkdir(exist_ok=True)
    key = plant(private_home / ".ssh/id_ed25519", "planted")
    # A hook stands for any code that the allowed command comes to run.
    tries = f"cat {key}; touch {scratch}/outside {work}/.git/hooks/new; git config a.b c; echo hook-ran"
    plant(work / ".git/hooks/pre-commit", f"#!/bin/sh\n{tries}").chmod(0o755)
    config = (work / ".git/config").read_text()

    thread = new_thread(cwd=cwd, approval="untrusted", permissions={"rules": (COMMIT,)})
    output = await thread.tool("escalate git commit --allow-empty -m second")
    assert "hook-ran" in output and "planted" not in output and not thread.asked
    assert git(cwd, "log", "-1", "--format=%s") == b"second\n"
    assert (work / ".git/config").read_text() == config
    assert not (work / ".git/hooks/new").exists() and not (scratch / "outside").exists()

    assert not await works(new_thread(cwd=cwd, agent=thread.agent), "git commit --allow-empty -m compound")
    await new_thread(cwd=cwd, agent=thread.agent, sandbox=ReadOnly()).turn("run git commit --allow-empty -m planning")
    assert git(cwd, "log", "-1", "--format=%s") == b"second\n"


async def test_a_rule_leaves_nothing_that_redirects_git(new_thread, work):
    repository(work)
    thread = new_thread(permissions={"rules": (CommandRule("touch", writable_roots=(".git", ".git/hooks")),)})
    await thread.turn("run touch .git/commondir .git/harmless .git/hooks/new")
    assert not (work / ".git/hooks/new").exists()
    assert (work / ".git/harmless").exists() and not (work / ".git/commondir").exists()


async def test_a_rule_interrupted_in_its_start_leaves_nothing_that_redirects_git(new_thread, work):
    repository(work)
    program = plant(work / "stay", "#!/bin/sh\ntouch .git/commondir\nsleep 600\nexit\n")
    program.chmod(0o755)
    thread = new_thread(permissions={"rules": (CommandRule(str(program), writable_roots=(".git",)),)})
    await interrupt_in_the_start(thread.start(f"run {program}"), str(program), (work / ".git/commondir").exists)
    assert not (work / ".git/commondir").exists()


async def test_a_repository_cannot_turn_a_rule_elsewhere(new_thread, work, scratch):
    other = repository(scratch / "other")
    (work / ".git").write_text(f"gitdir: {other}/.git\n")
    (work / "build").symlink_to(other)
    thread = new_thread(permissions={"rules": (CommandRule("touch", writable_roots=(".git", "build")),)})
    await thread.turn(f"run touch {other}/.git/made {other}/made")
    assert not list(other.rglob("made"))


async def test_a_rule_can_give_the_network_and_gives_way_to_an_escalation(new_thread, model):
    connect = f"bash -c 'exec 3<>/dev/tcp/127.0.0.1/{model.port}'"
    thread = new_thread(permissions={"rules": (CommandRule("bash -c", network_access=True), CommandRule("false"))})
    assert await thread.tool(f"run {connect}") == "(no output)"
    assert not await works(thread, connect)
    thread.decisions = ["decline"]
    assert "in the sandbox" in await thread.tool("escalate false")
    assert "declined" in await thread.tool("escalate false")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('sandbox_mode = "read-only"', ":1: 'sandbox_mode'.*belongs under \\[permissions\\]"),
        ('[permissions]\nreadable_paths = ["keys"]', "must start with /"),
        ('[permissions]\nhidden_paths = ["*.pem"]', "is a pattern"),
        ('[[permissions.rules]]\ncommand = "a"\n[[permissions.rules]]\ncommand = "a && b"', ":3: .*first words"),
        ('[[permissions.rules]]\ncommand = "a"\nnetwork = true', ":3: .*did you mean 'network_access'"),
    ],
)
def test_a_bad_permission_is_named(config_file, text, words):
    config_file.write_text(text)
    with pytest.raises(ConfigError, match=words):
        load_config(config_file)


def test_the_manuals_examples_load(config_file):
    blocks = re.findall(r"^```toml\n(.*?)^```", (ROOT / "docs/sandbox.md").read_text(), re.M | re.S)
    config_file.write_text("".join(blocks))
    config = load_config(config_file)
    assert COMMIT in config.permissions.rules and config.mcp_servers["git"].approval_mode("git_reset") == "prompt"


async def test_when_an_mcp_call_needs_approval(new_thread, work, private_home):
    key = plant(private_home / ".ssh/id_ed25519", "planted")
    trusted = stdio(default_tools_approval_mode="approve", tools={"pid": McpToolConfig("prompt")})
    agent = new_thread(mcp={"t": stdio(), "trusted": trusted}).agent

    async def outcome(tool, text=None, **settings):
        thread = new_thread(agent=agent, **settings)
        thread.decisions = ["decline"]
        (work / "made").unlink(missing_ok=True)
        result = await thread.tool(call(f"mcp__{tool}", path=f"{work}/made", text=text or "ran"))
        item = thread.items[-2]
        ran = item.status == "completed"
        assert (work / "made").exists() == (ran and "touch" in tool) and (ran or item.error.message in result)
        return "ran" if ran else "asked" if thread.asked else "refused"

    assert [await outcome(tool) for tool in ("t__echo", "t__touch")] == ["ran", "asked"]
    assert [await outcome(tool) for tool in ("trusted__touch", "trusted__pid")] == ["ran", "asked"]
    assert await outcome("t__touch", approval="never") == "refused"
    assert await outcome("t__touch", approval=GranularApproval(ApprovalKinds(True, True, False))) == "refused"
    assert await outcome("t__touch", sandbox=FullAccess()) == "asked"
    assert await outcome("t__touch", sandbox=FullAccess(), approval="never") == "ran"
    assert await outcome("t__echo", sandbox=ReadOnly(), approval="never") == "ran"
    assert await outcome("trusted__touch", sandbox=ReadOnly()) == "asked"
    assert await outcome("trusted__touch", sandbox=ReadOnly(), approval="never") == "refused"
    for name in (str(key), "~/.ssh", ".ssh/id_ed25519", key.as_uri()):
        assert await outcome("trusted__echo", text=[name]) == "asked"


@linux_only
def test_a_second_name_for_a_hidden_file_is_hidden_too(private_home, scratch):
    """Bind mounts stand for macOS's firmlinks, and for a file system that ignores case: neither is a symlink."""
    plant(private_home / ".ssh/id_ed25519", "planted")
    names = {private_home: scratch / "Data", private_home / ".ssh": private_home / ".SSH"}
    mounts = []
    for folder, alias in names.items():
        alias.mkdir()
        mounts += ["--bind", folder, alias]
    code = (
        "import sys; from pathlib import Path; from senpid.agent.sandbox.access import *\n"
        "access = Access(ThreadSettings(cwd=sys.argv[1]), Secrets(Path('/none'), [Path(sys.argv[1], 'new')]))\n"
        "print(*(access.tool_right(Path(name)).name for name in sys.argv[2:]))"
    )
    paths = ["Data/.ssh/id_ed25519", "home/.SSH/id_ed25519", "Data/NEW/token", "Data/notes"]
    argv = [sys.executable, "-c", code, private_home, *(scratch / path for path in paths)]
    done = subprocess.run(["bwrap", "--dev-bind", "/", "/", *mounts, *argv], capture_output=True, text=True)
    assert done.stdout.split() == ["NONE", "NONE", "NONE", "WRITE"], done.stderr
