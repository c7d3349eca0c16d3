import os

import pytest

from tests.support.daemon import SENPID


@pytest.fixture
def senpid(senpid):
    """With `senpid` on PATH, for the manual's examples."""
    senpid.env["PATH"] = f"{os.path.dirname(SENPID)}{os.pathsep}{senpid.env['PATH']}"
    return senpid


@pytest.fixture
def builtin(senpid, model):
    """An instance that the first `ask` starts."""
    return senpid.use("builtin", model)
