import pytest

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
