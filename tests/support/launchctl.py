"""A stand-in for launchctl and launchd, with their documented exit codes and the `bootout` race.

Its state is in $LAUNCHD_STATE: a folder for each domain that exists (`gui`, `user`), holding for each
label LABEL.job while it is loaded, LABEL.runs, and LABEL.disabled. After `bootout`, the job lingers,
and the first two `bootstrap` calls after it has gone still fail with 5.
"""

import os
import plistlib
import signal
import subprocess
import sys
import time
from pathlib import Path

SESSION_TYPES = {"gui": "Aqua", "user": "Background"}
THROTTLE_SECONDS = 0.2


def keep(job_file, plist):
    """Be launchd for one job, until LABEL.bootout appears."""
    agent, bootout = plistlib.loads(plist.read_bytes()), job_file.with_suffix(".bootout")
    environment = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"} | agent["EnvironmentVariables"]
    environment.setdefault("HOME", os.environ["HOME"])
    job, wanted = None, agent["RunAtLoad"]
    while not bootout.exists():
        if wanted:
            with job_file.with_suffix(".runs").open("a") as runs:
                runs.write("x")
            job, wanted = subprocess.Popen(agent["ProgramArguments"], env=environment, cwd="/"), False
        elif job and job.poll() is not None:
            job, wanted = None, agent["KeepAlive"] is True or job.returncode != 0
            time.sleep(THROTTLE_SECONDS * wanted)
        time.sleep(0.01)
    if job:
        job.send_signal(signal.SIGTERM)
        job.wait(agent["ExitTimeOut"])
    time.sleep(THROTTLE_SECONDS)
    job_file.with_suffix(".busy").write_text("xx")
    job_file.unlink()
    bootout.unlink()


def bootstrap(domain, plist):
    agent = plistlib.loads(plist.read_bytes())
    job_file = domain / f"{agent['Label']}.job"
    busy = job_file.with_suffix(".busy")
    if busy.exists() and busy.read_text():
        busy.write_text(busy.read_text()[1:])
        return 5
    wrong_session = agent.get("LimitLoadToSessionType", "Aqua") != SESSION_TYPES[domain.name]
    if job_file.exists() or job_file.with_suffix(".disabled").exists() or wrong_session or plist.stat().st_mode & 0o022:
        return 5
    job_file.touch()
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.Popen([sys.executable, "-IS", __file__, "keep", job_file, plist], start_new_session=True, **quiet)
    return 0


def main(verb, target, plist=None):
    if verb == "keep":
        return keep(Path(target), Path(plist))
    kind, uid, *label = target.split("/")
    domain = Path(os.environ["LAUNCHD_STATE"], kind)
    if uid != str(os.getuid()) or not domain.exists():
        return 125
    if verb == "bootstrap":
        return bootstrap(domain, Path(plist))
    job_file = domain / f"{label[0]}.job" if label else None
    if verb == "print":
        return 0 if job_file is None or job_file.exists() else 113
    if verb == "enable":
        return job_file.with_suffix(".disabled").unlink(missing_ok=True)
    if verb == "bootout":
        if job_file.with_suffix(".bootout").exists():
            return 37
        return job_file.with_suffix(".bootout").touch() if job_file.exists() else 3
    return f"launchctl: unknown subcommand {verb}"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
