"""senpid installed as a user has it: in a virtualenv of its own, from a wheel."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

from senpid import __version__
from tests.support.pages import ROOT

SOURCES = ("senpid", "cli", "systemd", "launchd", "pyproject.toml", "README.md", ".gitignore")


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_checkout(copy):
    copy.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)
    return copy


def build_wheel(folder, version):
    checkout = copy_checkout(folder / f"checkout-{version}")
    top = checkout / "senpid/__init__.py"
    top.write_text(top.read_text().replace(__version__, version))
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=checkout)
    return next(checkout.glob("dist/*.whl"))


def make_virtualenv(folder):
    """It borrows our dependencies, so that no index is needed, but not our checkout. Returns its site-packages."""
    venv.create(folder, symlinks=True, clear=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return packages


def pip_install(folder, requirement):
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--ignore-installed")
    run(folder / "bin/python", "-m", "pip", "install", *offline, requirement, cwd="/")


def unpack(folder, wheel):
    """A new virtualenv in place of the old, as pipx makes one. This is quicker than pip."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(packages := make_virtualenv(folder))
    return packages
