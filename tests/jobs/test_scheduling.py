"""The manual's recipes for cron and for a systemd timer."""

import subprocess

import pytest

from tests.support.daemon import SENPID
from tests.support.pages import examples
from tests.support.systemd import SystemdUser, needs_systemd
from tests.support.user import User
from tests.support.waiting import wait_until

EXAMPLES = examples("jobs.md")
TRANSCRIPT = "> say what changed yesterday\nwhat changed yesterday\n"


def lay_out_home(user):
    (user.user_home / ".local/bin").mkdir(parents=True)
    (user.user_home / ".local/bin/senpid").symlink_to(SENPID)
    (user.user_home / "project").symlink_to(user.project)


def test_a_job_works_from_crons_bare_environment(scratch, model):
    setting, entry = EXAMPLES["cron"][0].splitlines()
    with User(scratch) as user:
        lay_out_home(user.use("builtin", model))
        bare = dict([setting.split("=")], HOME=str(user.user_home), LOGNAME="someone", SHELL="/bin/sh")
        # Like cron, this waits until nothing holds the command's output open.
        argv, place = ["/bin/sh", "-c", entry.split(maxsplit=5)[5]], {"cwd": user.user_home, "start_new_session": True}
        done = subprocess.run(argv, env=bare, input="", capture_output=True, text=True, check=True, **place)
        wait_until(lambda: not user.status()["active_turns"])
        assert user.run("show", done.stdout.strip()).stdout == user.run("show", "last").stdout == TRANSCRIPT


@needs_systemd
@pytest.mark.parametrize("has_service", [True, False])
def test_a_timers_job_outlives_its_unit(scratch, model, has_service):
    service, timer, enabling = EXAMPLES["A systemd timer"]
    with SystemdUser(scratch) as user:
        lay_out_home(user.use("builtin", model))
        if has_service:
            user.install()
        user.units.mkdir(parents=True, exist_ok=True)
        (user.units / "morning.service").write_text(service.replace("say what changed yesterday", "hold on"))
        (user.units / "morning.timer").write_text(timer)
        assert user.verify(user.units / "morning.timer", user.units / "morning.service") == (0, "")
        user.shell(enabling)
        assert user.unit("ActiveState", "morning.timer") == "active"
        user.systemctl("start", "morning.service")
        model.release("on")
        wait_until(lambda: not user.status()["active_turns"])
        assert user.run("show", "last").stdout == "> hold on\nheld released\n"
