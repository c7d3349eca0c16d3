"""The examples in the README and the docs run, and what the docs list matches the code."""

import contextlib
import json
import os
import re
import sys
from pathlib import Path

import pytest

from senpid.instance.backends import KINDS
from senpid.instance.config import Config, InstanceConfig
from senpid.instance.environment import BASELINE
from senpid.instance.settings import load_settings
from senpid.manage.doctor import _CHECKS as DOCTORS_CHECKS
from senpid.supervisor.lifecycle import State
from senpid_cli.main import COMMANDS
from tests.acp.real_agents import obstacle, real_agent
from tests.support.pages import ROOT, examples, run_shell

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def shell_of(senpid):
    env = senpid.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{senpid.env['PATH']}"}
    return lambda script: run_shell(script, env=env, cwd=senpid.project)


@pytest.fixture
def shell(senpid, model):
    return shell_of(senpid.use("builtin", model))


@pytest.mark.parametrize("agent", ["Codex", "Claude", "A local model"])
def test_the_readme_leads_to_a_first_answer(senpid, model, agent):
    _, asking = examples("../README.md")["Get a first answer"]
    choosing = re.search(rf"^\| {agent}[^|]*\| `(.+?)`", page("../README.md"), re.M)[1]
    with contextlib.ExitStack() as stack:
        if agent == "Codex":
            senpid.use("codex", model).configure("")
        elif agent == "Claude":
            if reason := obstacle("claude"):
                pytest.skip(reason)
            stack.enter_context(real_agent("claude", senpid))
        else:
            choosing += f" --url {model.base_url}"  # by itself, it would find the machine's own servers
        senpid.start()  # as `make run` does
        assert shell_of(senpid)(f"{choosing} >&2\n{asking}") == "hello\n"


@pytest.mark.parametrize(
    ("name", "heading", "expected"),
    [
        ("cli.md", "Running it", "is stopped"),
        ("cli.md", "Using it", "hello\nmore\n"),
        ("cli.md", "Looking at it", "ready on unix://"),
        ("security.md", "The token", "ws://127.0.0.1:"),
    ],
)
def test_shell_examples(shell, name, heading, expected):
    assert expected in shell(*examples(name)[heading])


def test_the_library_example(senpid, shell):
    (senpid.project / "example.py").write_text(*examples("protocol.md")["The client library"])
    assert shell("senpid start >&2; python example.py") == "hello"


def test_the_status_object_has_the_documented_members(senpid):
    documented, actual = json.loads(*examples("cli.md")["The status object"]), senpid.start()
    assert documented.keys() == actual.keys() and documented["backend"].keys() == actual["backend"].keys()


@pytest.mark.parametrize("name", ["config.md", "agent.md", "models.md"])
def test_every_config_example_loads(senpid, name):
    blocks = re.findall(r"^```toml\n(.*?)^```", page(name), re.M | re.S)
    assert len(blocks) >= 2
    for block in blocks:
        senpid.configure(block)
        assert load_settings(senpid.instance, {}).config != Config()


def test_nothing_is_left_out():
    assert [name for name in COMMANDS if f"`{name}" not in page("cli.md")] == []
    assert [key for key in InstanceConfig.__struct_fields__ if f"`{key}`" not in page("config.md")] == []
    assert [name for name in BASELINE if f"`{name.upper()}`" not in page("config.md")] == []
    assert [state for state in State if f"| `{state}` |" not in page("continuity.md")] == []
    modules = [path.name for part in ("supervisor", "relay") for path in (ROOT / "senpid" / part).glob("[a-z]*.py")]
    packages = [path.parent for top in ("senpid", "tests") for path in ROOT.glob(f"{top}/*/__init__.py")]
    modules += [str(package.relative_to(ROOT)) for package in packages]
    assert [name for name in modules if f"`{name}`" not in page("architecture.md")] == []
    assert [name for name in KINDS if f"`{name}`" not in page("config.md")] == []
    assert [name for name in DOCTORS_CHECKS if f"`{name}`" not in page("services.md")] == []
    assert [path.name for path in PAGES[1:] if f"{path.name})" not in page("../README.md")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
