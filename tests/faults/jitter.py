"""`python -m tests.faults.jitter COMMAND...` runs a command, and starves random threads of it for a moment.

With the cores busy, a race that shows once in thousands of runs then shows in tens. Linux, as root.
"""

import contextlib
import os
import random
import subprocess
import sys
import time

import psutil

from senpid.supervisor.process import adopt_orphans

STARVED_SHARE = 0.4
SPELL_SECONDS = 0.08


def _threads():
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):
            yield from map(int, os.listdir(f"/proc/{process.pid}/task"))


def run(command):
    adopt_orphans()  # or a daemon that detaches would be left in peace
    child = subprocess.Popen(command)
    while True:
        for thread in _threads():
            policy = os.SCHED_IDLE if random.random() < STARVED_SHARE else os.SCHED_OTHER
            with contextlib.suppress(ProcessLookupError):
                os.sched_setscheduler(thread, policy, os.sched_param(0))
        time.sleep(SPELL_SECONDS)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child.pid:
                child.returncode = os.waitstatus_to_exitcode(ended[1])
                return child.returncode


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]) if sys.argv[1:] and os.geteuid() == 0 else __doc__)
