import os
import shlex
import sys

import pytest

from tests.support import launchctl
from tests.support.systemd import SystemdUser
from tests.support.user import User


@pytest.fixture
def user(scratch, model):
    with User(scratch) as someone:
        yield someone.use("builtin", model)


@pytest.fixture
def login(scratch, model):
    """A user with a systemd manager, and no service yet."""
    with SystemdUser(scratch) as someone:
        yield someone.use("builtin", model)


@pytest.fixture
def mac(user, scratch):
    """A user who is logged in at the desktop."""
    user.launchd = scratch / "launchd"
    for domain in ("gui", "user", "bin"):
        (user.launchd / domain).mkdir(parents=True)
    tool = user.launchd / "bin/launchctl"
    tool.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", launchctl.__file__])} "$@"\n')
    tool.chmod(0o755)
    user.env |= {"LAUNCHD_STATE": str(user.launchd), "PATH": f"{tool.parent}{os.pathsep}{user.env['PATH']}"}
    user.plist = user.user_home / "Library/LaunchAgents/local.senpid.plist"
    return user
