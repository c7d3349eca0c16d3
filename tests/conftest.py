import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.daemon import Senpid
from tests.support.model import ScriptedModel

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored, which the commands that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def scratch():
    """A folder with a path short enough for sockets, and outside /tmp, which sandboxes leave writable."""
    folder = Path(tempfile.mkdtemp(prefix="t", dir="/var/tmp")).resolve()
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def private_home(scratch, monkeypatch):
    """No test sees the user's own files, keys or proxy."""
    for name in list(os.environ):
        if name.startswith(("XDG_", "SENPID_", "CODEX_", "OPENAI_", "ANTHROPIC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    home = scratch / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def senpid(scratch):
    """An instance that is not configured and not started."""
    with Senpid(scratch) as instance:
        instance.checks_frames = True
        yield instance


@pytest.fixture(params=["codex", "builtin"])
def daemon(request, model, senpid):
    """A running instance, once with each real backend."""
    senpid.use(request.param, model).start()
    return senpid


@pytest.fixture
def codex_daemon(model, senpid):
    senpid.use("codex", model).start()
    return senpid
