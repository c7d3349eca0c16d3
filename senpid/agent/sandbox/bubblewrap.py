"""Confinement on Linux."""

import os
from collections.abc import Sequence
from pathlib import Path

from senpid.agent.launch import MARK_VARIABLE, TREE_VARIABLE, Launch
from senpid.agent.process import POLL_SECONDS, SETTLE_SECONDS
from senpid.agent.sandbox import seccomp
from senpid.agent.sandbox.access import Access, Right
from senpid.processes.memory_file import memory_file

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent"),
)


# bwrap ends the sandbox when its command exits. This keeps it open while anything else runs in it: there,
# `kill -0 -1` finds every process but init and this shell. It must never run outside a process namespace.
_LINGER = f"""
"$@" </dev/null; code=$?
others() {{ kill -0 -1 2>/dev/null; }}
nap() {{ command -p sleep "$1" || exit $code; }}
others && nap {SETTLE_SECONDS} && others && echo $code >&0
while others; do nap {POLL_SECONDS}; done
exit $code
"""


def confine(program: str, launch: Launch, access: Access, enter_network: Sequence[str] = ()) -> Launch:
    """`enter_network` starts the sandbox in the thread's network. Without it, the sandbox gets one of its own."""
    if any("\0" in text for text in (launch.cwd, *launch.env, *launch.env.values())):
        raise ValueError("embedded null byte")
    stand_ins = {path: memory_file(data) for path, data in access.stand_ins.items()}
    options = [*_ISOLATION, *_mounts(access, stand_ins), "--chdir", launch.cwd]
    if not (access.network or enter_network):
        options.append("--unshare-net")
    # bwrap itself runs unconfined, so it must not see the command's LD_PRELOAD and the like.
    for name, value in launch.env.items():
        options += ["--setenv", name, value]
    hidden_options = memory_file(os.fsencode("\0".join(options) + "\0"))
    call_filter = memory_file(seccomp.program(seccomp.ABIS[os.uname().machine]))
    command = ["/bin/sh", "-c", _LINGER, "sh", *launch.argv] if launch.may_linger else launch.argv
    return Launch(
        [*enter_network, program, "--args", str(hidden_options), "--seccomp", str(call_filter), "--", *command],
        "/",
        {name: value for name, value in launch.env.items() if name in (TREE_VARIABLE, MARK_VARIABLE)},
        (hidden_options, call_filter, *stand_ins.values()),
        terminal=launch.terminal,
        reports_exit=launch.may_linger,
    )


def _mounts(access: Access, stand_ins: dict[Path, int]) -> list[str]:
    layers = access.layers()
    mounts = {path: ["--bind", str(path), str(path)] for path in access.pinned(layers) if os.path.isdir(path)}
    sealed = []
    for path, right in layers:
        name = str(path)
        if not os.path.exists(path):
            continue
        if right is not Right.NONE:
            mounts[path] = ["--bind" if right is Right.WRITE else "--ro-bind", name, name]
        elif os.path.isdir(path):
            mounts[path] = ["--tmpfs", name]
            sealed += ["--remount-ro", name]  # last, as deeper mounts need their mount points made
        elif path in stand_ins:
            mounts[path] = ["--ro-bind-data", str(stand_ins[path]), name]
        else:
            mounts[path] = ["--ro-bind", os.devnull, name]
    mounts[Path("/dev")] = ["--dev", "/dev"]
    mounts[Path("/proc")] = ["--proc", "/proc"]
    return [word for path in sorted(mounts) for word in mounts[path]] + sealed
