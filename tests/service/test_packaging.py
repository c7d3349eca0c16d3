"""The wheel, the sdist, completion, and the manual's examples."""

import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.service import guide
from tests.support.installs import copy_checkout, make_virtualenv, pip_install, run
from tests.support.pages import ROOT, examples
from tests.support.terminal import needs_terminal


@pytest.fixture
def checkout(scratch):
    return copy_checkout(scratch / "checkout")


@pytest.fixture
def install_and_follow_the_guide(user, checkout, model, monkeypatch):
    def follow(requirement, backend):
        packages = make_virtualenv(folder := user.folder / "venv")
        pip_install(folder, requirement)
        shutil.rmtree(checkout)
        locate = "import senpid, senpid_cli; print(*senpid.__path__, *senpid_cli.__path__)"
        where = run(folder / "bin/python", "-c", locate, cwd="/")
        assert [Path(path).parent for path in where.split()] == [packages, packages]
        assert "app-server" in run(folder / "bin/senpid-codex", "--help")
        user.program = [folder / "bin/senpid"]
        guide.teach_the_model(monkeypatch)
        guide.equip(user, folder, model)
        assert user.start("--backend", backend)["backend"]["binary"].startswith(str(user.folder))
        user.kind = backend
        guide.follow(user)

    return follow


@needs_terminal
def test_the_wheel_built_from_the_sdist_runs_the_guide(install_and_follow_the_guide, checkout, scratch):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", scratch / "dist", checkout, cwd=scratch)
    [wheel], [sdist] = (list(scratch.glob(f"dist/*{suffix}")) for suffix in (".whl", ".tar.gz"))
    with zipfile.ZipFile(wheel) as archive:
        assert {"senpid/py.typed", "senpid_cli/py.typed"} <= set(archive.namelist())
    with tarfile.open(sdist) as archive:
        assert {"senpid.service", "local.senpid.plist"} <= {Path(name).name for name in archive.getnames()}
    install_and_follow_the_guide(wheel, "builtin")


@needs_terminal
def test_an_install_from_a_git_url_runs_the_guide(install_and_follow_the_guide, checkout):
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for words in (("init",), ("add", "."), (*author, "commit", "-m", "test")):
        run("git", *words, cwd=checkout)
    install_and_follow_the_guide(f"git+file://{checkout}", "codex")


@pytest.mark.skipif(sys.platform == "darwin", reason="its bash is too old")
def test_bash_completes_commands_and_instance_names(user):
    user.instance.named("work").folder.mkdir(parents=True)
    [enable] = examples("services.md")["Shell completion"]
    typed = """
        tab() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMPREPLY=(); _senpid_completion senpid; echo $COMPREPLY; }
        tab senpid service in
        tab senpid stop -n w
    """
    assert user.shell(enable + typed).split() == ["install", "work"]


@pytest.mark.parametrize(("page", "folder"), [("services.md", "service"), ("clients.md", "clients")])
def test_every_example_belongs_to_a_test(page, folder):
    sources = "".join(path.read_text() for path in (ROOT / "tests" / folder).glob("test_*.py"))
    assert examples(page) and not [heading for heading in examples(page) if f'["{heading}"]' not in sources]
