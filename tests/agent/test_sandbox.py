"""Each claim of docs/sandbox.md, tried on files and servers that the test sets up."""

import os
import platform
import shlex
import socket
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from senpid.agent import process
from senpid.agent.commands import shell_program
from senpid.agent.launch import Launch
from senpid.agent.sandbox import confinement, seatbelt
from senpid.agent.settings import ExternalSandbox, FullAccess, ReadOnly, WorkspaceWrite
from tests.agent.harness import git, linux_only, works
from tests.support.model import call
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def python(code):
    return shlex.join([sys.executable, "-S", "-c", code])


async def test_writes_reach_the_workspace_its_roots_and_tmp_only(new_thread, work, scratch, tmp):
    (scratch / "extra").mkdir()
    thread = new_thread(sandbox=WorkspaceWrite(writable_roots=(f"{scratch}/extra",)))
    (work / "link").symlink_to(scratch)
    assert await works(thread, f"touch here {scratch}/extra/there {tmp}/too")
    assert not await works(thread, f"touch {scratch}/outside || touch link/outside")
    assert (work / "here").exists() and (tmp / "too").exists()


async def test_temporary_folders_can_be_excluded(new_thread, scratch, tmp, monkeypatch):
    (scratch / "tmpdir").mkdir()
    monkeypatch.setenv("TMPDIR", f"{scratch}/tmpdir")
    no_tmp = new_thread(sandbox=WorkspaceWrite(exclude_slash_tmp=True))
    no_tmpdir = new_thread(sandbox=WorkspaceWrite(exclude_tmpdir_env_var=True))
    assert [await works(each, f"touch {tmp}/a") for each in (no_tmp, no_tmpdir)] == [False, True]
    assert [await works(each, "touch $TMPDIR/a") for each in (no_tmp, no_tmpdir)] == [True, False]


async def test_read_only_writes_nothing(new_thread, tmp):
    thread = new_thread(sandbox=ReadOnly(), approval="never")
    assert not await works(thread, f"touch here || touch {tmp}/there")
    assert "Refused" in await thread.tool("write here text")


@pytest.mark.parametrize("sandbox", [FullAccess(), ExternalSandbox()])
async def test_the_unconfined_modes_ask_nothing(new_thread, sandbox, scratch):
    thread = new_thread(sandbox=sandbox)
    await thread.turn(f"escalate touch {scratch}/a")
    await thread.turn(f"write {scratch}/b text")
    assert (scratch / "a").exists() and (scratch / "b").exists()


async def test_the_network_is_off_unless_allowed(new_thread, model):
    connect = f"exec 3<>/dev/tcp/127.0.0.1/{model.port}"
    assert not await works(new_thread(), connect)
    assert await works(new_thread(sandbox=WorkspaceWrite(network_access=True)), connect)


@pytest.mark.parametrize("place", ["work", "tmp", "scratch", pytest.param("abstract", marks=linux_only)])
async def test_no_unix_socket_can_be_reached(new_thread, work, tmp, scratch, place):
    folders = {"work": work, "tmp": tmp, "scratch": scratch}
    address = f"{folders[place]}/s" if place in folders else f"\0{uuid.uuid4()}"
    connect = python(f"from _socket import *; socket(AF_UNIX).connect({address!r})")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        assert not await works(new_thread(sandbox=WorkspaceWrite(network_access=True)), connect)
        assert await works(new_thread(sandbox=FullAccess()), connect)


async def test_socket_pairs_work_but_cannot_be_aimed(new_thread, thread, work):
    assert await works(thread, python("from _socket import *; a, b = socketpair(); a.send(b'x'); b.recv(1)"))
    send = python("from _socket import *; socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', 's')")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"{work}/s")
        assert not await works(thread, send)
        assert await works(new_thread(sandbox=FullAccess()), send)


@linux_only
async def test_io_uring_is_absent(thread):
    code = "from ctypes import *; CDLL(None, use_errno=True).syscall(425, 0, 0); print(get_errno())"
    assert await thread.tool("run " + python(code)) == "38\n"


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="x86 machine code")
async def test_a_call_through_the_32_bit_abi_is_fatal(thread, new_thread):
    getpid = python(
        "import ctypes, mmap; m = mmap.mmap(-1, 8, prot=7); m.write(bytes.fromhex('b814000000cd80c3'));"
        "ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(m)))()"
    )
    if not await works(new_thread(sandbox=FullAccess()), f"ulimit -c 0; {getpid}"):
        pytest.skip("this kernel has no 32-bit ABI")
    assert not await works(thread, f"ulimit -c 0; {getpid}")


@pytest.mark.parametrize("inside", [False, True], ids=["outside the workspace", "inside it"])
async def test_secrets_cannot_be_read(new_thread, work, private_home, config_file, state, inside):
    (private_home / "key").write_text("key-secret")
    cwd = private_home if inside else work
    thread = new_thread(cwd=cwd, config={"api_key_file": "~/key"})
    for number, path in enumerate([state / "token", private_home / "key", config_file]):
        link = cwd / f"link{number}"
        link.symlink_to(path)
        assert not await works(thread, f"cat {path} || cat {link} || (ln {path} hard && cat hard)")
        assert "hidden" in await thread.tool(call("read_file", path=str(link)))
        assert "hidden" in await thread.tool(f"write {link} text")
    assert not any("-secret" in result for result in thread.results)


@linux_only
async def test_the_servers_own_process_is_out_of_sight(thread, state):
    assert not await works(thread, f"cat /proc/{os.getpid()}/environ")
    with (state / "token").open() as token:
        for path in ("environ", f"fd/{token.fileno()}", f"root{state}/token"):
            assert "hidden" in await thread.tool(call("read_file", path=f"/proc/self/{path}"))


async def test_a_working_folder_inside_the_hidden_one_is_usable(new_thread, state):
    thread = new_thread(cwd=state / "work")
    await thread.turn("write note text")
    assert await works(thread, "cp note copy")
    assert not await works(thread, "cat ../token || touch ../new")
    assert await works(new_thread(cwd=state / "work", sandbox=ReadOnly()), "cat copy")


async def test_the_config_cannot_be_changed_from_a_workspace_that_holds_it(new_thread, private_home, config_file):
    thread = new_thread(cwd=private_home)
    assert await works(thread, "touch .config/other")
    for command in (f"echo x > {config_file}", f"rm {config_file}", "mv .config/senpid a", "mv .config b"):
        assert not await works(thread, command)
    assert config_file.read_text() == "# config-secret\n"


async def test_a_key_rotated_during_a_command_stays_hidden(new_thread, work, config_file):
    key = config_file.parent / "key"
    key.write_text("old-secret")
    thread = new_thread(config={"api_key_file": "key"})
    turn = thread.start(f"run echo up; until [ -e go ]; do sleep 0.01; done; cat {key}")
    await until(lambda: thread.deltas)
    key.with_name("next").write_text("new-secret")
    key.with_name("next").replace(key)
    (work / "go").touch()
    assert "secret" not in (await turn).replace(str(key), "")


async def test_a_missing_config_cannot_be_created(new_thread, private_home, config_file):
    config_file.unlink()
    config_file.parent.rmdir()
    assert not await works(new_thread(cwd=private_home), f"mkdir -p {config_file.parent}; touch {config_file}")


async def test_a_linked_config_cannot_be_redirected(new_thread, private_home):
    (private_home / ".config/senpid").rename(private_home / "dotfiles")
    (private_home / ".config/senpid").symlink_to("../dotfiles")
    thread = new_thread(cwd=private_home)
    assert not await works(thread, "rm .config/senpid || mv dotfiles a || echo x > dotfiles/config.toml")


async def test_git_metadata_is_read_only(new_thread, tmp):
    main, linked = tmp / "main", tmp / "linked"
    git(tmp, "init", "main")
    git(main, "commit", "--allow-empty", "-m", "first")
    git(main, "worktree", "add", str(linked))
    for cwd in (main, linked):
        thread = new_thread(cwd=cwd, approval="never")
        assert await works(thread, "touch file && git status")
        assert not await works(
            thread, f"touch {main}/.git/hooks/x || git config a.b c || mv .git a || mv {main} {tmp}/b"
        )
        assert "Refused" in await thread.tool(f"write {main}/.git/hooks/x text")


async def test_a_command_cannot_turn_a_writable_root_elsewhere(new_thread, work, scratch):
    thread = new_thread(sandbox=WorkspaceWrite(writable_roots=(f"{work}/build",)))
    assert await works(thread, f"ln -s {scratch} build")
    assert not await works(thread, f"touch {scratch}/outside")
    assert "symlink" in thread.warnings[0]


async def test_an_empty_git_folder_may_go_while_a_command_starts(new_thread, tmp):
    """Codex's sandbox keeps one in /tmp while a command of its own runs."""
    (tmp / ".git").mkdir()
    (tmp / "project").mkdir()
    session = new_thread(cwd=tmp / "project").session
    assert await session.agent.sandbox.problem() is None
    launch = await session.agent.sandbox.confine(Launch(["/bin/sh", "-c", "echo ran"], str(tmp), {}), session.access())
    (tmp / ".git").rmdir()
    output = bytearray()
    await process.run(launch, None, output.extend)
    assert output == b"ran\n"


async def test_a_new_inner_repository_does_not_unlock_the_outer_one(new_thread, tmp):
    git(tmp, "init")
    (tmp / "sub").mkdir()
    thread = new_thread(cwd=tmp / "sub")
    assert await works(thread, "git init")
    assert not await works(thread, "touch ../.git/hooks/x || touch .git/hooks/x")


@linux_only
@pytest.mark.parametrize("broken", [False, True], ids=["missing", "broken"])
async def test_with_no_sandbox_every_command_is_asked_or_refused(new_thread, scratch, work, monkeypatch, broken):
    if broken:
        (scratch / "bwrap").write_text("#!/bin/sh\necho no namespaces; exit 1")
        (scratch / "bwrap").chmod(0o755)
    (scratch / "switch").write_text("1\n")  # as on Ubuntu 24.04
    monkeypatch.setattr(confinement, "APPARMOR_SWITCH", scratch / "switch")
    shell_program()  # found and cached while the system's folders are in sight
    monkeypatch.setattr(os, "defpath", str(scratch))
    monkeypatch.setenv("PATH", str(scratch))
    assert "Refused" in await new_thread(approval="never").tool("run : > made")
    assert not (work / "made").exists()
    thread = new_thread()
    thread.decisions = ["accept"]
    await thread.turn("run : > made")
    assert ("no namespaces" if broken else "install bubblewrap") in thread.asked[0][1]
    assert ("bwrap-userns-restrict" in thread.asked[0][1]) == broken
    assert (work / "made").exists()


async def test_paths_stay_out_of_the_macos_profile(new_thread, scratch):
    odd = scratch / '") (allow default) ("'
    odd.mkdir()
    thread = new_thread(cwd=odd)
    argv = seatbelt.confine("x", Launch(["true"], "/", {}), thread.session.access()).argv
    assert "allow default" not in argv[2] and "network-outbound" not in argv[2]
    assert any(word.endswith(f"={odd}") for word in argv[3:])


async def test_the_macos_profile_hides_other_processes_and_has_what_common_programs_need(new_thread, private_home):
    """macOS cannot be run here. In a profile the last matching rule wins, so the order is what is checked."""
    (private_home / ".ssh").mkdir()
    thread = new_thread(sandbox=WorkspaceWrite(network_access=True))
    argv = seatbelt.confine("x", Launch(["true"], "/", {}), thread.session.access()).argv
    rules = [line.partition(" ;")[0] for line in argv[2].splitlines()]
    assert all(rule.count("(") == rule.count(")") for rule in rules)
    about_processes = [rule for rule in rules if "process-info*" in rule]
    assert about_processes == ["(deny process-info*)", "(allow signal process-info* (target same-sandbox))"]
    for needed in ("com.apple.sandbox.pty", "file-ioctl", "kern.grade_cputype", "DNSConfiguration", "ocspd"):
        assert any(rule.startswith("(allow") and needed in rule for rule in rules)
    keys = next(word[2:].partition("=")[0] for word in argv[3:] if word.endswith(f"={private_home}/.ssh"))
    denial = rules.index(f'(deny file-read-data file-write* (subpath (param "{keys}")))')
    assert denial > rules.index('(allow file-read* file-read-data (subpath (param "P0")))')


@linux_only
async def test_commands_run_on_a_python_without_memfd_create(thread, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # as in conda-forge's builds
    assert await works(thread, "true")
