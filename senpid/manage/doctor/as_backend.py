"""Running the agent's own code in a check."""

import asyncio
import os
from collections.abc import Coroutine
from typing import Any, TypeVar

from senpid.manage.doctor.context import Context

T = TypeVar("T")


def run_as_backend(context: Context, work: Coroutine[Any, Any, T]) -> T:
    """Keys, PATH, the proxy and the CA settings are read from the environment, which must be the backend's."""
    own = dict(os.environ)
    os.environ.clear()
    os.environ.update(context.backend_environment)
    try:
        return asyncio.run(work)
    finally:
        os.environ.clear()
        os.environ.update(own)
