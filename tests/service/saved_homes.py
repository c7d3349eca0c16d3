"""Home folders that a released senpid wrote, saved as JSON with placeholders for all that depends on the machine.

To save them, install that release in a virtualenv and run:

    RELEASED_VENV=/path/to/venv .venv/bin/pytest tests/service/saved_homes.py
"""

import json
import os
import sys
from pathlib import Path

import pytest

from senpid.instance.paths import host_key
from senpid.service.manager import tag_of
from tests.support.codex import make_codex_home
from tests.support.systemd import needs_systemd

BUILTIN_CONFIG = """\
[instances.default]
env_file = "env"

[model]
name = "mock-model"
base_url = "http://127.0.0.1:{port}/v1"
api_key_env = "MODEL_KEY"
context_window = 32768
"""
ENV_FILE = '# for the model\nexport MODEL_KEY="from-the-env-file"  # quoted\n'
TOKEN = "0123456789abcdef" * 4
_LEFT_OUT = ("senpid.log", "threads.sqlite")  # tests/server has a saved store
_KEPT = ("home/.config", "home/.local", "home/Library", "codex/app-server-control")


def _placeholders(user, python, **more):
    machine = Path("/etc/machine-id")
    values = {
        "PATH": user.env["PATH"],
        "PYTHON": python,
        "FOLDER": user.folder,
        "MODEL": f"127.0.0.1:{user.model.port}",
        "MACHINE": machine.read_text().strip() if machine.exists() else "",
        "TAG": tag_of(user.instance),
        "HOST": host_key(),
    }
    return {f"@{name}@": str(value) for name, value in (values | more).items()}


def restore(user, release, name, **more):
    """Put a saved home in the user's place, as if senpid had then been upgraded within its virtualenv."""
    _use_a_plain_shell(user)
    text = Path(__file__).with_name(f"homes-{release}").joinpath(f"{name}.json").read_text()
    for placeholder, value in _placeholders(user, sys.executable, TOKEN=TOKEN, **more).items():
        text = text.replace(placeholder, value)
    user.instance.config_file.unlink()
    for relative, entry in json.loads(text).items():
        path = user.folder / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(entry["link"])
            continue
        if "lines" in entry:
            path.write_text("\n".join(entry["lines"]))
        else:
            path.mkdir(exist_ok=True)
        path.chmod(int(entry["mode"], 8))


def _save(user, release, name, **more):
    entries = {}
    for path in sorted(path for folder in _KEPT for path in (user.folder / folder).rglob("*")):
        entry = {"mode": f"{path.lstat().st_mode & 0o777:o}"}
        if path.is_symlink():
            entry = {"link": str(path.readlink())}
        elif path.name.startswith(_LEFT_OUT):
            continue
        elif path.is_file():
            entry["lines"] = path.read_text().split("\n")
        entries[str(path.relative_to(user.folder))] = entry
    text = json.dumps(entries, indent=1)
    python, token = user.program[0].with_name("python"), user.instance.token_file.read_text().strip()
    for placeholder, value in _placeholders(user, python, TOKEN=token, **more).items():
        text = text.replace(value, placeholder) if value else text
    (folder := Path(__file__).with_name(f"homes-{release}")).mkdir(exist_ok=True)
    (folder / f"{name}.json").write_text(text + "\n")


def _use_a_plain_shell(user):
    """A service records some of the shell's variables, and none of this machine's belong there."""
    kept = ("HOME", "CODEX_HOME", "XDG_RUNTIME_DIR", "LAUNCHD_STATE")
    own = [folder for folder in user.env["PATH"].split(os.pathsep) if folder.startswith(str(user.folder))]
    path = os.pathsep.join([*own, "/usr/bin", "/bin"])
    user.env = {name: user.env[name] for name in kept if name in user.env} | {"PATH": path, "SHELL": "/bin/sh"}


def _run_the_release(user):
    user.program = [Path(os.environ["RELEASED_VENV"], "bin/senpid")]
    _use_a_plain_shell(user)
    return user.run("--version").stdout.split()[1]


@needs_systemd
def test_save_the_built_in_agent_attached_and_under_systemd(login, model):
    login.env |= make_codex_home(login.folder / "codex", model.port)
    release = _run_the_release(login)
    login.configure(BUILTIN_CONFIG.format(port=model.port))
    (login.home / "env").write_text(ENV_FILE)
    (login.home / "env").chmod(0o600)
    login.install("--idle-timeout", "45m")
    login.run("attach")
    assert login.json("ask", "say hello")["text"] == "hello"
    login.systemctl("stop", "senpid.service", "senpid.socket")  # as at a logout
    _save(login, release, "systemd")


@pytest.mark.anyio
async def test_save_codex_with_a_narrowed_thread_under_launchd(mac, model):
    mac.use("codex", model).configure("")
    release = _run_the_release(mac)
    mac.install("--manager", "launchd", "--backend", "codex", "--listen", "ws://127.0.0.1:0")
    async with mac.peer() as peer:
        config = {"shell_environment_policy": {"set": {"COLOUR": "teal"}}}
        thread = await peer.start_thread(cwd=str(mac.project), sandbox="workspace-write", config=config)
        await peer.turn(thread, "say hello")
    mac.run("stop")
    _save(mac, release, "launchd", THREAD=thread)
