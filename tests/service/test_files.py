"""What goes into units and plists, and what stays out."""

import json
import plistlib

import pytest

from senpid.errors import SenpidError
from senpid.instance.paths import Instance
from senpid.service.choice import MANAGERS, new_manager
from senpid.service.manager import Job
from tests.support.pages import ROOT, examples


def shown(user, manager, *words, **options):
    output = user.run("service", "show", "--json", "--manager", manager, *words, **options).stdout
    return [file["content"] for file in json.loads(output)["files"]]


def test_the_packagers_files_are_what_show_renders(user):
    for manager in MANAGERS:
        (user.project / manager).mkdir()
    [render] = examples("services.md")["Packagers"]
    user.shell(render)
    for manager in MANAGERS:
        rendered, shipped = (
            {path.name: path.read_text() for path in (root / manager).iterdir()} for root in (user.project, ROOT)
        )
        assert rendered == shipped


@pytest.mark.parametrize("manager", MANAGERS)
def test_no_secret_and_nothing_of_one_session_is_written(user, manager):
    user.configure('[instances.default]\npass_env = ["DATABASE"]\n')
    secrets = {
        "OPENAI_API_KEY": "planted-1",
        "OPENAI_CUSTOM_HEADERS": "X-Auth: planted-2",
        "OPENAI_BASE_URL": "http://127.0.0.1/v1?k=planted-3",
        "HTTPS_PROXY": "me:planted-4@127.0.0.1:3128",
        "DATABASE": "planted-5",
        "SSH_AUTH_SOCK": "/tmp/planted-6",
    }
    harmless = {"CODEX_HOME": "/some/codex", "HTTP_PROXY": "http://127.0.0.1:3128", "LANG": "C.UTF-8"}
    command = ["--backend", "codex", "--", "/bin/sh", "--key=planted-7", "{socket}"]
    text = "".join(shown(user, manager, *command, env=secrets | harmless))
    assert "planted" not in text and all(value in text for value in harmless.values())
    assert not user.instance.folder.exists()


def test_a_plist_holds_markup_as_text(user):
    folder = "/a <b> & --> \"c\" 'é'"
    [text] = shown(user, "launchd", env={"PATH": f"{folder}:/bin"})
    assert plistlib.loads(text.encode())["EnvironmentVariables"]["PATH"] == f"{folder}:/bin"


@pytest.mark.parametrize("kind", MANAGERS)
def test_a_control_character_is_refused(kind):
    with pytest.raises(SenpidError, match="cannot hold"):
        new_manager(Instance.locate(), kind).render(Job("/bin/python", {"PATH": "/bin\x1b\nExecStart=/bin/false"}))


@pytest.mark.parametrize("kind", MANAGERS)
def test_a_namesake_in_other_folders_gets_another_name(kind, scratch):
    first = new_manager(Instance.locate(), kind)
    first.folder.mkdir(parents=True)
    for path, text in first.render(Job("/bin/python")).items():
        path.write_text(text)
    namesake = new_manager(Instance("default", scratch, scratch, scratch), kind)
    assert new_manager(Instance.locate(), kind).label == first.label == "senpid" != namesake.label


@pytest.mark.parametrize("manager", MANAGERS)
def test_without_a_manager_install_says_so_and_writes_nothing(user, manager):
    failed = user.run("service", "install", "--manager", manager, env={"PATH": "/nowhere"}, check=False)
    assert failed.returncode == 1 and "cannot be reached" in failed.stderr
    assert not [path for path in user.user_home.rglob("*") if path.suffix in (".service", ".socket", ".plist")]
