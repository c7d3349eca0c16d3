"""Confinement on Linux."""

import os
import sys
from pathlib import Path

from senpid.agent.sandbox import seccomp
from senpid.agent.sandbox.access import Access, Right
from senpid.agent.sandbox.launch import MARK_VARIABLE, TREE_VARIABLE, Launch

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent"),
)


def confine(program: str, launch: Launch, access: Access) -> Launch:
    options = [*_ISOLATION, *_mounts(access), "--chdir", launch.cwd]
    if not access.network:
        options.append("--unshare-net")
    # bwrap itself runs unconfined, so it must not see the command's LD_PRELOAD and the like.
    for name, value in launch.env.items():
        options += ["--setenv", name, value]
    if any("\0" in option for option in options):
        raise ValueError("embedded null byte")
    hidden_options = _memory_file(b"".join(os.fsencode(option) + b"\0" for option in options))
    call_filter = _memory_file(seccomp.program(seccomp.ABIS[os.uname().machine]))
    return Launch(
        [program, "--args", str(hidden_options), "--seccomp", str(call_filter), "--", *launch.argv],
        "/",
        {name: value for name, value in launch.env.items() if name in (TREE_VARIABLE, MARK_VARIABLE)},
        (hidden_options, call_filter),
    )


def _mounts(access: Access) -> list[str]:
    mounts = {path: ["--bind", str(path), str(path)] for path in access.pinned() if os.path.isdir(path)}
    sealed = []
    for path, right in access.layers():
        name = str(path)
        if not os.path.exists(path):
            continue
        if right is not Right.NONE:
            mounts[path] = ["--bind" if right is Right.WRITE else "--ro-bind", name, name]
        elif os.path.isdir(path):
            mounts[path] = ["--tmpfs", name]
            sealed += ["--remount-ro", name]  # last, as deeper mounts need their mount points made
        else:
            mounts[path] = ["--ro-bind", os.devnull, name]
    mounts[Path("/dev")] = ["--dev", "/dev"]
    mounts[Path("/proc")] = ["--proc", "/proc"]
    return [word for path in sorted(mounts) for word in mounts[path]] + sealed


def _memory_file(data: bytes) -> int:
    assert sys.platform == "linux"
    descriptor = os.memfd_create("sandbox")
    os.pwrite(descriptor, data, 0)
    return descriptor
