"""The check of the `notify` command. It is never run from here, since that would tell somebody."""

import os
import shutil
from collections.abc import Iterator

from senpid.instance.environment import hook_environment
from senpid.manage.doctor.context import Context
from senpid.manage.doctor.findings import FAIL, OK, WARN, Verdict


def command(context: Context) -> Iterator[Verdict]:
    """Only the program is named, because its arguments can hold a secret."""
    settings, run = context.settings, context.instance.command
    if not settings.notify:
        return
    correct = f"correct notify in {context.instance.config_file}, then run {run('reload')}"
    program, path = settings.notify[0], hook_environment(settings, context.daemon_environment).get("PATH", os.defpath)
    if (found := shutil.which(program, path=path)) is None:
        missing = "is no executable file" if os.sep in program else "is not on the daemon's PATH"
        yield FAIL, f"{program} {missing}, so nobody is told", f"install it, or {correct}"
    elif error := context.status.get("notify_error"):
        yield WARN, f"at its latest event, {error}", f"try it with a line of {run('events')} on its stdin; {correct}"
    else:
        yield OK, f"{found} is told of events", None
